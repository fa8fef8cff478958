"""Saves the models that the trace tests use, with the Paddle that runs this: make_models.py FOLDER NAME..."""

import shutil
import sys
import zlib  # noqa: F401 - loaded after Paddle 2, it binds to the copy in that and crashes

import paddle
from paddle.static import InputSpec


class Recurrent(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = paddle.nn.Embedding(20, 8)
        self.lstm = paddle.nn.LSTM(8, 16, num_layers=2)
        self.head = paddle.nn.Linear(16, 4)

    def forward(self, tokens):
        states, _ = self.lstm(self.embedding(tokens))
        return paddle.nn.functional.softmax(self.head(states[:, -1]))


class Branching(paddle.nn.Layer):
    """An input with a positive sum reaches sin alone; a negative one reaches the loop, cos and max."""

    def __init__(self):
        super().__init__()
        self.linear = paddle.nn.Linear(4, 4)

    def forward(self, x):
        y = self.linear(x)
        if x.sum() > 0:
            y = paddle.sin(y)
        else:
            step = paddle.zeros([1], "int64")
            while step < 3:
                y = paddle.cos(y) + y.max(axis=1, keepdim=True)
                step += 1
        return y


class Noisy(paddle.nn.Layer):
    def forward(self, x):
        return x + paddle.rand([2, 4])


BIAS = paddle.nn.initializer.Uniform()
IMAGE = InputSpec([None, 3, 64, 64], "float32", "image")
ROWS = InputSpec([None, 4], "float32", "x")
MODELS = {
    "mobilenet": (lambda: paddle.vision.models.mobilenet_v2(num_classes=10), IMAGE),
    "resnet": (lambda: paddle.vision.models.resnet18(num_classes=10), IMAGE),
    "lstm": (Recurrent, InputSpec([None, None], "int64", "tokens")),
    "branching": (Branching, ROWS),
    "dense": (lambda: paddle.nn.Sequential(paddle.nn.Linear(4, 8, bias_attr=BIAS), paddle.nn.ReLU()), ROWS),
    "noisy": (Noisy, ROWS),
}


def save_as_paddle_1(prefix, folder):
    """A `__model__` with a file for each weight. Needs a Paddle that saves .pdmodel files."""
    paddle.enable_static()
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, _ = paddle.static.load_inference_model(prefix, executor)
    paddle.static.save_vars(executor, folder, program, predicate=paddle.static.io.is_persistable)
    shutil.copy(f"{prefix}.pdmodel", f"{folder}/__model__")


if __name__ == "__main__":
    paddle.seed(0)
    for name in sys.argv[2:]:
        build, spec = MODELS[name]
        layer = build()
        layer.eval()
        static = paddle.jit.to_static(layer, input_spec=[spec], full_graph=True)
        paddle.jit.save(static, f"{sys.argv[1]}/{name}")
    if "branching" in sys.argv[2:] and paddle.__version__.startswith("2."):
        save_as_paddle_1(f"{sys.argv[1]}/branching", f"{sys.argv[1]}/separate")
