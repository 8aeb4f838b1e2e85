"""orthotope.torch against the same model in PyTorch. test_frameworks.py runs this."""

import gc

import pytest
import torch
import torch._inductor.config
from helpers import frameworks as model
from helpers.frameworks import FIRST, INPUTS, OUTPUTS, STEPS, K, loss
from torch import func

import orthotope as om

pytestmark = pytest.mark.usefixtures("unoptimised")


def wrapped(backend):
    return om.torch.function(model.start(backend), "step", STEPS, inputs=INPUTS, outputs=OUTPUTS)


def reference(k, rate):
    return model.reference(torch, torch.tensor(FIRST, device=k.device), k, rate)


def backward(function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    (total := function(*inputs)).backward()
    return total, *(each.grad for each in inputs)


TRANSFORMS = [
    lambda f, k, rate: f(k.T.contiguous().T, 0.1)[:2],
    lambda f, k, rate: backward(loss(f), k, rate),
    lambda f, k, rate: backward(loss(f), 2 * k, rate),
    lambda f, k, rate: backward(lambda k: loss(f)(f(k, rate)[0], rate), k),
    lambda f, k, rate: func.grad(loss(f), 1)(k, rate),
    lambda f, k, rate: func.jvp(lambda *x: f(*x)[:2], (k, rate), (k * k, rate + 1)),
    lambda f, k, rate: func.vmap(func.grad(loss(f)), (0, None))(torch.stack([k, 2 * k]), rate),
]


def test_it_is_the_same_function_under_autograd_and_the_compiler(backend):
    device = "cuda" if backend == "cuda" and torch.cuda.is_available() else "cpu"
    function, inputs = (
        wrapped(backend),
        [torch.tensor(x, dtype=torch.float64, device=device) for x in (K, 0.1)],
    )
    for transform in TRANSFORMS:
        torch.testing.assert_close(transform(function, *inputs), transform(reference, *inputs))
    compiled = torch.compile(loss(function), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(backward(compiled, *inputs), backward(loss(reference), *inputs))
    assert function(*inputs)[2] == STEPS


def test_the_default_compiler_and_a_complex_input(monkeypatch):
    sim = model.start("numpy")
    monkeypatch.delenv("CXX", raising=False)
    function = om.torch.function(sim, "step", 2, inputs=("z", "k"), outputs="z")
    z, k = torch.tensor(K + 1j * FIRST, requires_grad=True), torch.tensor(K, requires_grad=True)
    assert torch.autograd.gradcheck(function, (z, k), fast_mode=True, check_forward_ad=True)
    heat = om.torch.function(sim, "step", 2, inputs=INPUTS, outputs="u")
    compiled = torch.compile(lambda k: heat(k, 0.1)[0], fullgraph=True)
    assert torch.autograd.gradcheck(compiled, (k,), fast_mode=True)


def test_a_result_can_outlive_its_function():
    k = torch.tensor(K, requires_grad=True)
    total = loss(wrapped("numpy"))(k, 0.1)
    gc.collect()
    total.backward()
    torch.testing.assert_close(k.grad, func.grad(loss(reference))(k, 0.1))


def test_bad_input_is_refused():
    function, k = wrapped("numpy"), torch.tensor(K, requires_grad=True)
    for arrays, words in [((k,), "k, rate"), ((k.T, 1), r"pass \(5, 8\)"), ((k, 1j), "lose data")]:
        with pytest.raises(om.OrthotopeError, match=words):
            function(*arrays)
    (first,) = torch.autograd.grad(loss(function)(k, 0.1), k, create_graph=True)
    with pytest.raises(om.OrthotopeError, match="only first derivatives"):
        first.sum().backward()
    with pytest.raises(om.OrthotopeError, match="only first derivatives") as caught:
        func.hessian(lambda rate: loss(function)(k, rate))(torch.tensor(0.1))
    assert caught.value.at.file == __file__


def test_odd_inputs():
    function = wrapped("numpy")
    expected = reference(torch.tensor(K[::-1].copy()), 0.1)
    torch.testing.assert_close(function(K[::-1], 0.1)[:2], expected)
    assert func.vmap(lambda k: function(k, 0.1)[0])(torch.ones(0, *K.shape)).shape == (0, *K.shape)
    counter = om.torch.function(model.start("numpy"), "step", inputs="n", outputs="n")
    with pytest.raises(OverflowError):
        counter(torch.tensor(2**40))
