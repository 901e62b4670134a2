import numpy as np
import onnxruntime

MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)


def preprocess(images):
    x = images.astype(np.float32) / 255.0
    x = (x - MEAN) / STD
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


session = onnxruntime.InferenceSession("net.onnx")
batch = preprocess(np.load("val.npz")["images"])
logits = session.run(None, {"image": batch})[0]
exp = np.exp(logits - logits.max(axis=1, keepdims=True))
probs = exp / exp.sum(axis=1, keepdims=True)
print(probs[:4].round(4))
