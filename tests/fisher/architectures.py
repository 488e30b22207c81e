"""Small models that break other tools: name -> (builder, inputs, routes expected)."""

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from tests.fisher.oracle import normal

ARCHITECTURES = {}
FAST = "layer-wise"


class Net(nn.Module):
    """A module from a function of itself and its inputs. Tensors become parameters."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if type(part) is torch.Tensor else part)

    def forward(self, *inputs, **named):
        return self.function(self, *inputs, **named)


def case(X, routes=FAST):
    def register(build):
        ARCHITECTURES[build.__name__] = (build, X, routes)
        return build

    return register


def jittered(model):
    """Move scales and shifts off 1 and 0, and running statistics off the standard ones."""
    with torch.no_grad():
        for tensor in (*model.parameters(), *model.buffers()):
            if tensor.is_floating_point():
                tensor += 0.3 * torch.rand_like(tensor)
    return model


TABLE, SERIES, IMAGES = normal(7, 4), normal(5, 5, 4), normal(4, 2, 7, 6)
TOKENS = torch.randint(9, (5, 5), generator=torch.Generator().manual_seed(0))
PADDING = torch.arange(5) >= torch.tensor([5, 3, 4, 1, 2])[:, None]


@case(TABLE)
def in_place_on_input_and_outputs():
    layers = [nn.ReLU(True), nn.Linear(4, 9), nn.ReLU(True), nn.Linear(9, 8), nn.ELU(1, True)]
    return nn.Sequential(*layers, nn.Linear(8, 3))


@case(SERIES)
def in_place_over_tokens():
    return Net(lambda m, x: m.b(m.a(x).relu_().mul(2)).sum(1), a=nn.Linear(4, 6), b=nn.Linear(6, 3))


@case(TABLE)
def called_and_registered_twice():
    shared = nn.Linear(4, 4)
    return nn.Sequential(shared, nn.Tanh(), shared, nn.Tanh(), nn.Linear(4, 3))


@case(TABLE)
def tied_through_a_transpose():
    return Net(lambda m, x: functional.linear(m.a(x).tanh(), m.a.weight.t()), a=nn.Linear(4, 6))


@case(TABLE)
def written_with_operators():
    parts = {
        "w": torch.randn(4, 9),
        "b": torch.randn(9),
        "v": torch.randn(5, 9),
        "s": torch.randn(()),
    }
    return Net(lambda m, x: m.s * ((x @ m.w + m.b).tanh() @ m.v.T), **parts)


@case(TABLE, "layer-wise + vmap")
def weight_used_outside_its_layer():
    return Net(
        lambda m, x: m.b(m.a(x).tanh() * m.a.weight.sum()), a=nn.Linear(4, 5), b=nn.Linear(5, 3)
    )


@case(TABLE, "layer-wise + vmap")
def layer_applied_to_a_constant():
    def forward(m, x):
        return m.b(x + m.a(torch.ones(7, 2, dtype=x.dtype)).sum(0))

    return Net(forward, a=nn.Linear(2, 4), b=nn.Linear(4, 3))


@case(TABLE, "layer-wise + vmap")
def batch_reversed_inside():
    return Net(
        lambda m, x: m.b(m.a(x.flip(0)).flip(0).tanh()), a=nn.Linear(4, 5), b=nn.Linear(5, 3)
    )


class _Doubled(nn.Linear):
    def forward(self, x):
        return functional.linear(x.sin(), 2 * self.weight, self.bias)


@case(TABLE, "layer-wise + vmap")
def subclassed_hooked_and_reparametrised():
    hooked = nn.Linear(5, 5)
    hooked.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 3,))
    hooked.register_forward_hook(lambda _, inputs, output: output.tanh() + inputs[0])
    normed = parametrizations.spectral_norm(nn.Linear(5, 4))
    return nn.Sequential(
        _Doubled(4, 5), hooked, normed, parametrizations.weight_norm(nn.Linear(4, 3))
    )


@case(SERIES)
def batch_on_the_second_axis():
    def forward(m, x):
        hidden = m.a(x.transpose(0, 1)).tanh()
        return m.b(hidden.flatten(0, 1)).unflatten(0, (5, -1)).mean(0)

    return Net(forward, a=nn.Linear(4, 6), b=nn.Linear(6, 3))


@case(TABLE)
def dropout_and_batch_norm_in_training_mode():
    return jittered(
        nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Tanh(), nn.Linear(6, 3))
    )


@case(IMAGES)
def convolutions():
    layers = [
        nn.Conv2d(2, 4, (3, 2), stride=(2, 1), padding=1),
        nn.BatchNorm2d(4),
        nn.Tanh(),
        nn.Conv2d(4, 4, 2, padding="same", dilation=(1, 3), groups=2),
        nn.GroupNorm(2, 4),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect", bias=False),
        nn.InstanceNorm2d(2, affine=True),
        nn.MaxPool2d(2),
    ]
    return jittered(nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3)))


@case(IMAGES)
def convolutions_in_one_and_three_dimensions():
    volume = [nn.Unflatten(1, (1, 2)), nn.Conv3d(1, 3, 2, stride=2), nn.Tanh(), nn.Flatten(2)]
    return nn.Sequential(
        *volume, nn.Conv1d(3, 30, 4, stride=2, dilation=2), nn.Flatten(), nn.Linear(60, 2)
    )


@case(IMAGES, "layer-wise + vmap")
def layers_with_no_rule():
    layers = [nn.ConvTranspose2d(2, 2, 2), nn.PReLU(2), nn.AvgPool2d(4), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4, 3))


@case(TOKENS)
def embeddings_with_padding_and_shared_positions():
    def forward(m, ids):
        hidden = m.words(ids) + m.places(torch.arange(5)) + m.offsets
        hidden = torch.cat([m.first.expand(len(ids), -1, -1), hidden], dim=1)
        return m.head(m.rms(m.norm(hidden).tanh()).mean(1))

    tables = {"words": nn.Embedding(9, 4, padding_idx=2), "places": nn.Embedding(7, 4, sparse=True)}
    free = {"offsets": torch.randn(1, 5, 4), "first": torch.randn(1, 1, 4)}
    return jittered(
        Net(
            forward,
            **tables,
            **free,
            norm=nn.LayerNorm(4),
            rms=nn.RMSNorm(4, 1e-5),
            head=nn.Linear(4, 3),
        )
    )


@case(TOKENS)
def embedding_tied_to_the_head():
    model = Net(
        lambda m, ids: m.head(m.words(ids).tanh()), words=nn.Embedding(9, 3), head=nn.Linear(3, 9)
    )
    model.head.weight = model.words.weight
    return model


for _kind in (nn.LSTM, nn.GRU, nn.RNN):

    def _recurrent(kind=_kind):
        cell = kind(4, 3, num_layers=2, batch_first=True, bidirectional=kind is nn.GRU)
        return Net(lambda m, x: m.head(m.cell(x)[0][:, -1, :3]), cell=cell, head=nn.Linear(3, 3))

    ARCHITECTURES[_kind.__name__] = (_recurrent, SERIES, FAST)


@case(SERIES)
def recurrent_cells_and_a_projection():
    def forward(m, x):
        outputs, (hidden, cell) = m.projected(x.transpose(0, 1))
        state = m.lstm(outputs.mean(0), (cell[0], cell[0].sin()))
        return m.relu(m.gru(hidden[0], state[0] + state[1]))

    cells = {
        "lstm": nn.LSTMCell(2, 3),
        "gru": nn.GRUCell(2, 3),
        "relu": nn.RNNCell(3, 4, True, "relu"),
    }
    return Net(forward, projected=nn.LSTM(4, 3, bias=False, proj_size=2), **cells)


@case((SERIES, (~PADDING).sum(1)), "loop")
def packed_sequences():
    def forward(m, x, lengths):
        return m.cell(nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1][0]

    return Net(forward, cell=nn.GRU(4, 3))


@case((SERIES, PADDING), None)
def transformer_encoder_with_a_padding_mask():
    def forward(m, x, mask):
        return m.head(m.encoder(x, src_key_padding_mask=mask)[:, 0])

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), 2)
    return jittered(Net(forward, encoder=encoder, head=nn.Linear(4, 3)))


@case(SERIES, None)
def cross_attention():
    def forward(m, x):
        x = x.transpose(0, 1)
        return m.attention(x[:2], x, x.sin())[0].mean(0)

    return Net(forward, attention=nn.MultiheadAttention(4, 2))


@case(TABLE)
def checkpointed():
    def forward(m, x):
        return m.b(checkpoint(lambda x: m.norm(m.a(x)).tanh(), x, use_reentrant=False))

    return Net(forward, a=nn.Linear(4, 5), norm=nn.LayerNorm(5), b=nn.Linear(5, 3))


class _OldStyleProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return functional.linear(x, weight)

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient @ weight, gradient.T @ x


@case(TABLE, "layer-wise + loop")
def old_style_function_beside_a_plain_use():
    def forward(m, x):
        return m.b(_OldStyleProduct.apply(m.a(x).tanh(), m.a.weight))

    return Net(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3))


@case(TABLE)
def branch_on_the_whole_batch():
    return Net(lambda m, x: m.a(x) if x.sum() > 0 else m.b(x), a=nn.Linear(4, 3), b=nn.Linear(4, 3))


@case(TABLE)
def branch_that_takes_one_input():
    return Net(lambda m, x: m.a(x) if x[:, 0] > 0 else m.b(x), a=nn.Linear(4, 3), b=nn.Linear(4, 3))


@case(TABLE, "layer-wise + vmap")
def experts_that_take_some_inputs():
    def forward(m, x):
        outputs = m.a(x)
        return outputs + torch.where(x[:, :1] > 0, m.b.weight.sin()[:, 0], 0)

    return Net(forward, a=nn.Linear(4, 3), b=nn.Linear(1, 3, bias=False))


@case(TABLE, "layer-wise + loop")
def layer_on_a_subset_of_the_inputs():
    def forward(m, x):
        chosen = (x[:, 0] > 0).nonzero()[:, 0]
        return m.a(x).index_add(0, chosen, m.b(x[chosen]))

    return Net(forward, a=nn.Linear(4, 3), b=nn.Linear(4, 3))


@case(TABLE)
def parameters_reached_through_a_list():
    model = Net(
        lambda m, x: m.b((x @ m.kept[0].T).tanh()), a=nn.Linear(4, 5, bias=False), b=nn.Linear(5, 3)
    )
    model.kept = [model.a.weight]
    return model


@case(TABLE)
def frozen_and_unused_parameters():
    frozen = nn.Linear(4, 5).requires_grad_(False)
    return Net(lambda m, x: m.b(m.a(x).tanh()), a=frozen, spare=nn.Linear(2, 2), b=nn.Linear(5, 3))


@case(normal(2, 3), "columns")
def many_more_outputs_than_parameters():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 200).requires_grad_(False))


@case(normal(2, 3))
def more_rows_than_one_piece_takes():
    return nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Linear(2, 132))
