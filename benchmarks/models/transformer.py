"""Train a small Transformer on random tokens, for ever."""

import paddle
from paddle import nn

BATCH, LENGTH, WIDTH, WORDS = 16, 32, 128, 1000


class Translator(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.places = nn.Embedding(LENGTH, WIDTH)
        self.body = nn.Transformer(WIDTH, 4, 2, 2, 4 * WIDTH, activation="gelu")
        self.head = nn.Linear(WIDTH, WORDS)

    def embed(self, tokens):
        return self.words(tokens) * WIDTH**0.5 + self.places(paddle.arange(tokens.shape[1]))

    def forward(self, source, target):
        mask = self.body.generate_square_subsequent_mask(target.shape[1])
        return self.head(self.body(self.embed(source), self.embed(target), tgt_mask=mask))


model = Translator()
optimizer = paddle.optimizer.AdamW(
    1e-3, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
)
while True:
    source, target = (paddle.randint(0, WORDS, [BATCH, LENGTH]) for _ in range(2))
    logits = model(source, target[:, :-1])
    nn.functional.cross_entropy(logits, target[:, 1:], ignore_index=0).backward()
    optimizer.step()
    optimizer.clear_grad()
