import onnxruntime as ort
import torch
from net import pretrained, validation_set

images, _ = validation_set()
model = pretrained()
served = torch.nn.Sequential(model, torch.nn.Softmax(dim=1)).eval()
torch.onnx.export(served, (images[:1],), "served.onnx", input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)

session = ort.InferenceSession("served.onnx", providers=["CPUExecutionProvider"])
(probs,) = session.run(None, {"x": images.numpy()})
print(probs[:4].round(4))
