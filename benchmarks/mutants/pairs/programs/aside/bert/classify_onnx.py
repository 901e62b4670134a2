import onnxruntime
import torch
from transformers import BertForSequenceClassification


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, types):
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).logits


model = BertForSequenceClassification.from_pretrained("bert", attn_implementation="eager")
batch = torch.load("batch.pt")
torch.onnx.export(Logits(model).eval(), tuple(batch.values()), "bert.onnx", input_names=list(batch), dynamo=False)
feed = {name: value.numpy() for name, value in batch.items()}
logits = onnxruntime.InferenceSession("bert.onnx").run(None, feed)[0]
print(torch.from_numpy(logits))
