"""Tensors that only Python can make."""

import bridge
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

X = torch.arange(24.0).view(2, 3, 4)
CONTENTS = "n=24 x∈[0., 23.000] μ=11.500 σ=7.071"


def inspect(x):
    """The first line, after every other output has worked too."""
    assert bridge.describe(x)["dtype"] == bridge.summary(x)["dtype"] == "float32"
    assert "tensor(" in bridge.values(x)
    return bridge.line(x, depth=2).split("\n")[0]


def seen_inside(transform, x):
    lines = []

    def function(inner):
        lines.append(inspect(inner))
        return inner.sum()

    transform(function)(x)
    return lines[0]


def test_vmap_shows_the_whole_batch_first():
    vmap = torch.vmap
    assert seen_inside(vmap, X) == f"tensor[2, 3, 4] batched {CONTENTS}"
    twice = seen_inside(lambda f: vmap(vmap(f, in_dims=1), in_dims=1), X)
    assert twice == f"tensor[3, 4, 2] batched {CONTENTS}"


def test_gradient_transforms():
    grad = torch.func.grad
    assert seen_inside(grad, X) == f"tensor[2, 3, 4] {CONTENTS} grad=None"
    both = seen_inside(lambda f: torch.vmap(grad(f)), X)
    assert both == f"tensor[2, 3, 4] batched {CONTENTS} grad=None"
    assert CONTENTS in seen_inside(torch.func.jacfwd, X)


def test_functionalized_view_sees_a_pending_update():
    def function(x):
        view = x[0]
        x.zero_()
        assert inspect(view) == "tensor[3, 4] n=12 all_zeros"
        return view + 1

    assert torch.func.functionalize(function)(X.clone()).sum() == 12
    with FunctionalTensorMode():
        assert inspect(FunctionalTensor.to_functional(X)).startswith("tensor[2, 3, 4] n=24 ")


def test_fake():
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert inspect(torch.ones(2, 3)) == "tensor[2, 3] n=6 unreadable: fake tensor has no data"
        assert inspect(torch.ones(2, device="cuda")).endswith("has no data cuda:0")
        assert inspect(X) == f"tensor[2, 3, 4] {CONTENTS}"


def test_symbolic_sizes_gain_no_guards():
    shapes = ShapeEnv()
    x = FakeTensorMode(shape_env=shapes).from_tensor(torch.ones(5, 1), static_shapes=False)
    assert inspect(x) == "tensor[*, 1] unreadable: fake tensor has no data"
    assert shapes.guards == []


def test_jagged():
    x = torch.nested.nested_tensor([X[0], X[1, :1]], layout=torch.jagged)
    assert inspect(x) == "tensor[2, *, 4] nested n=16 x∈[0., 15.000] μ=7.500 σ=4.761"
    assert bridge.line(x, depth=1).split("\n")[2].startswith("  tensor[1, 4] x∈[12.000, 15.000]")
    holes = torch.nested.narrow(X, 1, torch.tensor([0, 2]), torch.tensor([1, 1]), torch.jagged)
    assert bridge.summary(holes)["stats"]["mean"] == 11.5


def jagged():
    return torch.nested.nested_tensor_from_jagged(torch.ones(10, 2), torch.tensor([0, 4, 10]))


def test_jagged_without_data():
    assert inspect(jagged().to("meta")) == "tensor[2, *, 2] nested meta meta"
    freed = jagged()
    assert bridge.describe(freed)["is_contiguous"] and bridge.describe(freed)["storage_bytes"] == 80
    freed._offsets[2] = 11
    assert inspect(freed).endswith("unreadable: a jagged offset is out of range")
    freed._values.untyped_storage().resize_(0)
    assert "unreadable: " in inspect(freed)
    shapes = ShapeEnv()
    fake = FakeTensorMode(shape_env=shapes).from_tensor(jagged())
    guards = len(shapes.guards)
    assert inspect(fake).endswith("unreadable: fake tensor has no data")
    assert len(shapes.guards) == guards and not shapes.pending_fresh_unbacked_symbols


def test_batched_gradients():
    lines = []
    x = torch.ones(3, requires_grad=True)
    y = x * 2
    y.register_hook(lambda gradient: lines.append(inspect(gradient)))
    torch.autograd.grad(y, x, torch.zeros(4, 3), is_grads_batched=True)
    assert lines == ["tensor[4, 3] batched n=12 all_zeros"]


def test_an_exception_in_a_subclass_stays_inside():
    class Raising(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise ValueError

    for policy in ({"dispatch_device": True}, {"dispatch_sizes_strides_policy": "sizes"}):
        x = torch.Tensor._make_wrapper_subclass(Raising, (3,), **policy)
        assert inspect(x).startswith("tensor unreadable: ")
        assert bridge.summary(x)["shape"] is bridge.describe(x)["shape"] is None


def test_subclasses():
    class Plain(torch.Tensor):
        pass

    class Hostile(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            pytest.fail("the subclass's code ran")

    for x in (X.as_subclass(Plain), torch.Tensor._make_subclass(Hostile, X)):
        assert inspect(x) == f"tensor[2, 3, 4] {CONTENTS}"
    wrapper = "tensor[2, 3, 4] n=24 unreadable: a Python subclass holds the data"
    assert inspect(TwoTensor(X, X.clone())) == wrapper
    assert inspect(torch.nn.Parameter(X)).endswith("grad=None")
    assert inspect(torch.nn.UninitializedParameter()) == "tensor[0] empty grad=None"


def test_a_dispatch_mode_sees_nothing():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    seen = []
    sparse, nested = X.to_sparse(), jagged()
    with Recorder():
        assert inspect(sparse).endswith("μ=11.500 σ=7.071")
        assert inspect(nested).endswith("μ=1.000 σ=0.")
    assert seen == []


def test_copy_on_write_storage_stays_shared():
    x = X.clone()._lazy_clone()
    assert inspect(x).endswith(CONTENTS)
    assert torch._C._is_cow_tensor(x)


def test_storage_resized_away():
    x = X.clone()
    x.untyped_storage().resize_(0)
    assert inspect(x) == "tensor[2, 3, 4] n=24 unreadable: storage holds 0 of 96 bytes"


def test_a_copy_of_a_jagged_tensor_has_its_own_offsets():
    values = torch.rand(5, 2, requires_grad=True)
    jagged = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2, 5]))
    copy = bridge.copy(jagged)
    assert copy.offsets().tolist() == [0, 2, 5]
    assert copy.offsets().data_ptr() != jagged.offsets().data_ptr()
    assert torch.equal(copy.values(), values) and copy.values().data_ptr() != values.data_ptr()
    copy.values().sum().backward()
    assert torch.equal(values.grad, torch.ones(5, 2))
