"""Check that this PyTorch has the private names that the simulator relies on."""

from pkgutil import resolve_name
from typing import Any

import torch

SUPPORTED_VERSIONS = "2.11 to 2.14"

# What the simulator calls or reads. What it replaces is checked as it is replaced.
PRIVATE_NAMES = {
    "torch._C": (
        *("DisableTorchFunction", "DispatchKey.AutocastCUDA", "DispatchKeySet", "TensorBase"),
        *("_DisableTorchDispatch", "_ExcludeDispatchKeyGuard", "_TorchDispatchModeKey.FAKE"),
        *("_dispatch_has_kernel_for_dispatch_key", "_dispatch_tls_set_dispatch_key_included"),
        *("_dispatch_has_kernel", "_dispatch_has_computed_kernel_for_dispatch_key"),
        *("_dispatch_tls_is_dispatch_key_included", "_dispatch_tls_set_dispatch_key_excluded"),
        *("_is_torch_function_all_disabled", "_select_conv_backend", "StorageBase"),
        *("_get_dispatch_mode", "_get_dispatch_stack_at", "_len_torch_dispatch_stack"),
        *("_pop_torch_dispatch_stack", "_push_on_torch_dispatch_stack"),
        *("_get_function_stack_at", "_len_torch_function_stack"),
        *("_pop_torch_function_stack", "_push_on_torch_function_stack"),
        *("_get_torch_function_state", "_set_torch_function_state", "_TorchFunctionState"),
        *("_has_torch_function", "_has_torch_function_unary", "_has_torch_function_variadic"),
        *("_functorch.get_unwrapped", "_functorch.is_functorch_wrapped_tensor"),
        *("_functorch.is_legacy_batchedtensor", "_VariableFunctions.meshgrid"),
        "_VariableFunctions.stft",
        *("_only_lift_cpu_tensors", "_set_only_lift_cpu_tensors"),
        *("_nn._parse_to", "Generator._cdata"),
    ),
    "torch": (
        *("_ops.OpOverload", "_ops.HigherOrderOperator", "library.Library._destroy"),
        *("_pack_padded_sequence", "_pad_packed_sequence"),
        *("_foreach_addcdiv", "_foreach_addcdiv_", "_foreach_addcmul", "_foreach_addcmul_"),
    ),
    "torch.jit._builtins": ("_get_builtin_table",),
    "torch.utils._device": ("DeviceContext", "_device_constructors"),
    "torch.utils._python_dispatch": ("TorchDispatchMode",),
}


def unsupported(name: str) -> RuntimeError:
    return RuntimeError(
        f"The simulated GPU needs {name}, which PyTorch {torch.__version__} does not have. It "
        f"works with PyTorch {SUPPORTED_VERSIONS}: install one of those. to_device and the "
        "memory modules do not need the simulator."
    )


def require(path: str) -> Any:
    """The object with this dotted name, or an error that says which versions have it."""
    try:
        return resolve_name(path)
    except (AttributeError, ImportError):
        raise unsupported(path) from None


def check_private_names() -> None:
    for owner, names in PRIVATE_NAMES.items():
        module = require(owner)
        for name in names:
            found = module
            for part in name.split("."):
                if (found := getattr(found, part, None)) is None:
                    raise unsupported(f"{owner}.{name}")
