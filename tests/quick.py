"""Which tests get the marker `quick`, besides those that ask for it."""

# The tests whose ids start like this, less their cases on the compiled back ends.
CHEAP = (
    "analysis/",
    "benchmarks/test_benchmarks.py::test_the_machine_agrees",
    "builder/",
    "cli/test_arrays.py",
    "cli/test_cli.py::test_bad_",
    "cli/test_cli.py::test_a_run_writes",
    "cli/test_explain.py",
    "cli/test_rle.py",
    "docs/test_architecture.py",
    "docs/test_reference.py",
    "emit/cpu/test_schedules.py::test_a_loop_is_written",
    "emit/export/test_export.py::test_limits_and_layouts",
    "emit/export/test_export.py::test_nothing_is_written",
    "examples/test_basics.py::test_life_",
    "examples/test_weather.py::test_vertical_advection",
    "golden/",
    "knowledge/test_knowledge.py::test_shipped_hardware",
    "knowledge/test_knowledge.py::test_results_come_back",
    "mathematics/test_mathematics.py",
    "plotting/test_seeing.py::test_a_plot_",
    "random_programs/test_properties.py::test_a_filled_load",
    "runtime/debug/",
    "runtime/files/test_files.py::test_a_file_",
    "runtime/files/test_files.py::test_a_restart",
    "runtime/intake/",
    "runtime/test_binding.py",
    "runtime/test_failures.py",
    "runtime/toolchain/test_cache.py::test_the_cache_",
    "test_errors.py",
    "test_simulation.py",
    "testing/test_testing.py::test_heat_is_conserved",
    "tuning/test_tuning.py::test_later_builds",
)

# But not these, which take seconds each.
SLOW = (
    "analysis/solvers/",
    "test_solutions.py",
    "_match_enumeration",
    "_matches_enumeration",
    "never_import_islpy",
    "test_profiling_and_tuning",
    "test_the_cheap_tests_never_deny",
)

_COMPILING = {"compiled", "cuda", "nvrtc"}  # fixtures


def is_quick(item):
    name = item.nodeid.removeprefix("tests/")
    case = item.callspec.params if hasattr(item, "callspec") else {}
    compiles = case.get("backend", "numpy") != "numpy" or _COMPILING.intersection(item.fixturenames)
    return name.startswith(CHEAP) and not compiles and not any(each in name for each in SLOW)
