"""Keeps concurrent test processes from compiling the same Numba kernel."""

from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher


def install_kernel_locks(lock_directory):
    """While one process compiles a kernel, the others wait, and then load it from Numba's cache."""
    compile_kernel = Dispatcher.compile

    def compile_with_lock(dispatcher, signature):
        function = dispatcher.py_func
        if not function.__module__.startswith("simulflow."):
            return compile_kernel(dispatcher, signature)
        path = lock_directory / f"{function.__module__}.{function.__name__}"
        # Taking the locks in this order prevents a deadlock between the threads of one process.
        with global_compiler_lock, FileLock(path, is_singleton=True):
            return compile_kernel(dispatcher, signature)

    Dispatcher.compile = compile_with_lock
