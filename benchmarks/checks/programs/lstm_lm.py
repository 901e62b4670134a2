"""Word-level LSTM language model with truncated backpropagation through time."""

import torch
import torch.nn as nn

NTOKENS, BPTT, BSZ = 40, 12, 8
torch.manual_seed(1111)


class RNNModel(nn.Module):
    def __init__(self, ntoken, ninp, nhid):
        super().__init__()
        self.drop = nn.Dropout(0.2)
        self.encoder = nn.Embedding(ntoken, ninp)
        self.rnn = nn.LSTM(ninp, nhid)
        self.decoder = nn.Linear(nhid, ntoken)

    def forward(self, words, hidden=None):
        emb = self.drop(self.encoder(words))
        output, hidden = self.rnn(emb, hidden)
        return self.decoder(self.drop(output)), hidden


def batchify(stream):
    return stream.view(BSZ, -1).t().contiguous()


def get_batch(source, i):
    seq_len = min(BPTT, len(source) - 1 - i)
    return source[i : i + seq_len], source[i + 1 : i + 1 + seq_len].reshape(-1)


def evaluate(source):
    model.eval()
    losses, state = [], None
    with torch.no_grad():
        for i in range(0, len(source) - 1, BPTT):
            data, targets = get_batch(source, i)
            scores, state = model(data, state)
            losses.append(criterion(scores.view(-1, NTOKENS), targets).item())
    return sum(losses) / len(losses)


corpus = torch.randint(1, 5, (BSZ * 146,)).cumsum(0) % NTOKENS
train_data, val_data = batchify(corpus[: BSZ * 109]), batchify(corpus[BSZ * 109 :])
model = RNNModel(NTOKENS, 24, 32)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=2.0)

for epoch in range(3):
    model.train()
    hidden = None
    for i in range(0, len(train_data) - 1, BPTT):
        data, targets = get_batch(train_data, i)
        model.zero_grad()
        output, hidden = model(data, hidden)
        hidden = tuple(h.detach() for h in hidden)
        loss = criterion(output.view(-1, NTOKENS), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
    print(f"| epoch {epoch} | valid loss {evaluate(val_data):5.2f}")
    with open("model.pt", "wb") as f:
        torch.save(model.state_dict(), f)
