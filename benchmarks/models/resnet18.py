"""Train ResNet-18 on random images, for ever. Usage: resnet18.py BATCH SIDE"""

import sys

import paddle

batch, side = map(int, sys.argv[1:])
model = paddle.vision.models.resnet18(num_classes=10)
optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters(), weight_decay=1e-4)
while True:
    images, labels = paddle.randn([batch, 3, side, side]), paddle.randint(0, 10, [batch])
    paddle.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    optimizer.clear_grad()
