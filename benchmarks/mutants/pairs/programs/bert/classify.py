import torch
from transformers import BertForSequenceClassification

model = BertForSequenceClassification.from_pretrained("bert")
with torch.no_grad():
    logits = model(**torch.load("batch.pt")).logits
print(logits)
