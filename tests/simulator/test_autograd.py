"""Gradients have the CPU's values and CUDA's places."""

import copy

import pytest
import torch
from torch import func, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("two_gpus")


def leaf(device, size=3):
    return torch.linspace(0.5, 2, size).to(device).requires_grad_()


def test_gradients_travel_back_through_transfers():
    weight = leaf("cpu")
    (weight.cuda().square().cuda(1).sum().cpu() * 2).backward()
    assert weight.grad.is_cpu
    assert torch.equal(weight.grad, 4 * weight.detach())


@pytest.mark.parametrize(
    "use",
    [
        lambda on_gpu, on_cpu: on_gpu * on_cpu.sum(),
        lambda on_gpu, on_cpu: on_gpu.clone().copy_(on_cpu),
        lambda on_gpu, on_cpu: torch.as_tensor(on_cpu, dtype=torch.double, device=on_gpu.device),
    ],
)
def test_gradients_travel_back_from_legal_mixing(use):
    def gradient(device):
        weight, seen = leaf("cpu"), []
        hidden = weight.exp()
        hidden.register_hook(lambda grad: seen.append(grad.device.type))
        use(torch.ones(3, device=device), hidden).sum().backward()
        assert seen == ["cpu"]
        return weight.grad

    assert torch.equal(gradient("cuda"), gradient("cpu"))


def test_hooks_run_on_the_gpu():
    weight = leaf("cuda:1")
    picked = weight[0]  # whose backward formula makes a tensor of its own
    weight.register_hook(lambda grad: grad + torch.ones(3, device=grad.device))
    picked.backward()
    assert weight.grad.tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda grad: grad + torch.ones(3), "two devices, cuda:0 and cpu"),
        (lambda grad: grad.cpu(), r"\(was torch.cuda.FloatTensor got torch.FloatTensor\)"),
    ],
)
def test_hooks_are_checked(hook, message):
    result = leaf("cuda") * 2
    result.register_hook(hook)
    with pytest.raises(RuntimeError, match=message):
        result.sum().backward()


def test_module_hooks_see_gpu_gradients():
    layer, seen = nn.Linear(3, 2).cuda(1), []
    layer.register_full_backward_hook(lambda _, into, out: seen.extend((*into, *out)))
    layer(leaf("cuda:1"))[0].backward()
    assert [str(grad.device) for grad in seen] == ["cuda:1", "cuda:1"]


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, make_gradient, tensor):
        ctx.make_gradient = make_gradient
        return tensor * 2, tensor * 3

    @staticmethod
    def backward(ctx, used, unused):
        return None, ctx.make_gradient(used, unused)


def test_custom_function():
    weight = leaf("cuda:1")
    result, _ = Scale.apply(lambda g, zeros: g + zeros + torch.ones(3, device=zeros.device), weight)
    result.sum().cpu().backward()
    assert weight.grad.tolist() == [2, 2, 2]


def test_custom_function_that_returns_a_cpu_gradient():
    result, _ = Scale.apply(lambda *_: torch.ones(3), leaf("cuda"))
    message = "ScaleBackward returned an invalid gradient at index 0 - expected device cuda:0 but"
    with pytest.raises(RuntimeError, match=message):
        result.sum().backward()


def test_double_backward_across_devices():
    weight = leaf("cpu").double().detach().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda w: w.cuda().sin()[1:].cuda(1).square(), weight)


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_replays_the_gpus_dropout(reentrant):
    weight = leaf("cuda", 200)
    result = checkpoint(lambda w: F.dropout(w, 0.5), weight, use_reentrant=reentrant)
    torch.rand(5, device="cuda")
    result.sum().backward()
    assert torch.equal(weight.grad != 0, result != 0)


def test_inference_mode():
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    expected = model(torch.ones(1, 3))
    with torch.inference_mode():
        model.cuda()
        assert torch.equal(model(torch.ones(1, 3).to("cuda")).cpu(), expected)
        with pytest.raises(RuntimeError, match="wrapper_CUDA_addmm"):
            model(torch.ones(1, 3))


@pytest.mark.parametrize(
    "transform",
    [
        func.vmap,
        func.jacrev,
        func.jacfwd,
        func.hessian,
        func.functionalize,
        lambda f: func.vmap(func.grad(lambda x: f(x).sum())),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_function_transforms(transform):
    def function(x):
        return (x.cpu().sin().to(x.device) + torch.ones(2, device=x.device)).square()

    points = torch.rand(2, 2)
    result = transform(function)(points.cuda())
    assert result.is_cuda
    assert torch.allclose(result.cpu(), transform(function)(points))
    with pytest.raises(RuntimeError, match="same device"):
        transform(lambda x: x + torch.ones(2))(points.cuda())


def test_sparse_gradients():
    def train(table, device):
        optimizer = torch.optim.SparseAdam(table.to(device).parameters())
        for _ in range(2):
            table(torch.tensor([1, 1, 3], device=device)).sum().backward()
            assert table.weight.grad.is_sparse
            assert table.weight.grad.device == table.weight.device
            optimizer.step()
        return table.weight

    table = nn.Embedding(5, 2, sparse=True)
    assert torch.equal(train(copy.deepcopy(table), "cuda").cpu(), train(table, "cpu"))


def test_a_module_takes_its_gradients_along_but_data_does_not():
    layer = nn.Linear(2, 2)
    layer(torch.ones(2)).sum().backward()
    layer.cuda()
    assert layer.weight.grad.is_cuda
    layer.weight.data = layer.weight.data.cpu()
    assert layer.weight.grad.is_cuda


def test_optimizer_and_clipping_span_gpus():
    def train(*devices):
        weights = [leaf(device) for device in devices]
        optimizer = torch.optim.Adam(weights, foreach=True)
        sum(weight.square().sum().cpu() for weight in weights).backward()
        nn.utils.clip_grad_norm_(weights, 0.1)
        optimizer.step()
        return torch.stack([weight.cpu() for weight in weights])

    assert torch.allclose(train("cuda:0", "cuda:1", "cpu", "cuda:0"), train(*["cpu"] * 4))


@pytest.mark.parametrize("pinned", [False, True])
def test_saved_tensors_can_be_kept_on_the_cpu(pinned):
    weight = leaf("cuda", 1024)
    with torch.autograd.graph.save_on_cpu(pin_memory=pinned):
        loss = weight.exp().sum()
    assert torch.cuda.memory_allocated() == 4096 + 512
    loss.backward()
    assert torch.equal(weight.grad, weight.exp())


def test_vectorized_jacobian():
    point = leaf("cuda:1")
    jacobian = torch.autograd.functional.jacobian(lambda x: x[1:].sin(), point, vectorize=True)
    assert torch.allclose(jacobian, point.cos().diag()[1:])


def test_complex_kernels_that_conjugate_inside():
    matrix = torch.randn(3, 2, dtype=torch.complex64, device="cuda")
    identity = torch.eye(2, dtype=matrix.dtype, device="cuda")
    assert torch.allclose(torch.linalg.pinv(matrix) @ matrix, identity, atol=1e-3)
