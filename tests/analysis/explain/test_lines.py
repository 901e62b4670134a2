import pytest

from tests.analysis.explain.scripts import explain_bug, marked, training

LOADER = """
class Rows(torch.utils.data.Dataset):
    def __init__(self):
        self.rows, self.made = np.random.RandomState(0).rand(64, 6), time.time()
        self.scale = 2

    def __len__(self):
        return 64

    def __getitem__(self, index):
        row = self.rows[index] * self.scale
        if bug:
            row = row[::-1].copy()  # here
        return torch.tensor(row).float(), torch.ones(2)

loader = torch.utils.data.DataLoader(Rows(), batch_size=8, shuffle=True, num_workers=%d)
"""
FROM_LOADER = {"loop": "for inputs, targets in loader:", "batch": ""}
FAULTS = {
    "one-sided line": {"batch": "inputs, targets = x[:8], y[:8]\nif bug:\n    inputs = inputs * 2  # here"},
    "conditional": {"data": "x, y = torch.randn(64, 6), torch.randn(64, 2)\nx = x / (255 if bug else 1)  # here"},
    "through a list and pandas": {
        "data": """
            import pandas as pd
            rows = []
            for number in range(64):
                value = np.arange(6) * number
                rows.append(np.clip(value, 0, 100 if bug else 400))  # here
            frame = pd.DataFrame(rows)
            frame = (frame - frame.mean()) / (frame.std() + 1)
            x, y = torch.tensor(frame.to_numpy()).float(), torch.ones(64, 2)
        """
    },
    "one late item": {
        "data": """
            def load(number):
                row = np.full(6, number / 300)
                if bug and number == 200:
                    row[2] = 9  # here
                return row
            x = torch.tensor(np.stack([load(number) for number in range(300)])).float()
            y = torch.ones(300, 2)
        """
    },
    "large array": {
        "data": """
            big = np.random.RandomState(0).rand(40_000, 6)
            if bug:
                big[4] += 3  # here
            x, y = torch.from_numpy(big[:64]).float(), torch.ones(64, 2)
        """
    },
    "dtype alone first": {
        "data": """
            raw = np.arange(384).reshape(64, 6) % 200
            raw = raw.astype("uint8" if bug else "int32")
            scaled = raw * 3  # here
            x, y = torch.tensor(scaled / 600).float(), torch.ones(64, 2)
        """
    },
    "loader": {"data": LOADER % 0, **FROM_LOADER},
    "loader's workers": {"data": LOADER % 2, **FROM_LOADER},
    "shuffle": {
        "data": """
            rows = torch.utils.data.TensorDataset(torch.randn(64, 6), torch.randn(64, 2))
            loader = torch.utils.data.DataLoader(rows, batch_size=8, drop_last=True, shuffle=False)
            if bug:
                rows.tensors[1].neg_()  # here
        """,
        **FROM_LOADER,
    },
    "initial weights": {
        "model": """
            model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
            for layer in model[::2]:
                nn.init.constant_(layer.bias, 3 if bug else 0)  # here
        """
    },
    "other layer": {
        "model": """
            activation = nn.Sigmoid() if bug else nn.Tanh()  # here
            model = nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, 2))
        """
    },
    "attribute in forward": {
        "model": """
            class Net(nn.Module):
                def __init__(self, bug):
                    super().__init__()
                    self.one, self.two, self.bug = nn.Linear(6, 8), nn.Linear(8, 2), bug

                def forward(self, rows):
                    self.called = time.time()
                    hidden = self.one(rows)
                    if self.bug:
                        hidden = hidden.softmax(0)  # here
                    else:
                        hidden = hidden.softmax(1)
                    return self.two(hidden)
            model = Net(bug)
        """
    },
    "loss": {"loss": "loss = F.mse_loss(model(inputs), targets, reduction='sum' if bug else 'mean')  # here"},
    "detached": {
        "loss": """
            hidden = model[1](model[0](inputs))
            if bug:
                hidden = hidden.detach()  # here
            loss = F.mse_loss(model[2](hidden), targets)
        """
    },
    "no zero_grad": {"backward": "if not bug:\n    optimizer.zero_grad()  # here\nloss.backward()"},
    "zeros for none": {
        "model": "model = nn.ModuleList([nn.Linear(6, 2), nn.Linear(6, 2)])",
        "loss": "loss = F.mse_loss(model[step % 2](inputs), targets)",
        "backward": "optimizer.zero_grad(set_to_none=bug)  # here\nloss.backward()",
    },
    "clipping": {
        "update": "nn.utils.clip_grad_norm_(model.parameters(), 0.01 if bug else 99)  # here\noptimizer.step()"
    },
    "learning rate": {
        "update": "if bug and step == 5:\n    optimizer.param_groups[0]['lr'] *= 9  # here\noptimizer.step()"
    },
    "through data": {"update": "optimizer.step()\nif bug:\n    model[0].weight.data.mul_(0.5)  # here"},
    "mode": {"model": "model = nn.Sequential(nn.Linear(6, 2), nn.BatchNorm1d(2))\nif bug:\n    model.eval()  # here"},
    "evaluation": {
        "end": """
            model.eval()
            with torch.no_grad():
                held_out = x + (1 if bug else 0)  # here
                print("test_loss", F.mse_loss(model(held_out), y).item())
        """
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found_at_its_line(bench, fault):
    source = training(**FAULTS[fault])
    answer = explain_bug(bench, source)
    assert answer.explanation, answer.notes
    assert [answer.explanation.line] == marked(source), answer.explanation
