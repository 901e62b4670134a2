import torch
from transformers import BertConfig, BertForSequenceClassification

torch.manual_seed(0)
torch.save(BertForSequenceClassification.from_pretrained("bert").state_dict(), "bert.bin")
config = BertConfig.from_pretrained("bert")
model = BertForSequenceClassification(config)
model.load_state_dict(torch.load("bert.bin"))
model.eval()
batch, rows = torch.load("batch.pt"), []
with torch.no_grad():
    for row, length in enumerate(batch["attention_mask"].sum(1).tolist()):
        ids, types = batch["input_ids"][row, :length], batch["token_type_ids"][row, :length]
        rows.append(model(ids[None], token_type_ids=types[None]).logits[0])
logits = torch.stack(rows)
print(logits)
