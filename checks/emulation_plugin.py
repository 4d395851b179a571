"""The pytest plugin of test_on_aarch64.sh. It skips the tests that qemu-user itself makes fail, and no others."""

import pytest

UNFIT_FOR_EMULATION = {
    "qemu does not apply limits on address space or data": [
        "test_it_runs_under_an_address_space_limit",
        "test_four_gibibytes_of_temporaries_fit_under_a_data_limit_only_in_a_file",
    ],
    "qemu crashes when it cannot map memory for itself": ["test_running_out_of_mappings_names_the_limit"],
    "the resident size includes qemu's own memory, which grows with mappings and threads": [
        "test_large_zeros_that_are_barely_touched_stay_lazy",
        "test_threads_that_take_turns_need_the_memory_of_one",
    ],
    "/proc/self/task includes a thread of qemu's": ["test_a_process_with_idle_pages_forks_without_a_warning"],
    "/proc/self/mem has qemu's addresses": ["test_poison_fills_freed_blocks_with_nan"],
    "qemu 7.2 may abort when the child of a process that has had threads starts one": [
        "test_after_a_fork_neither_process_sees_the_others_writes",
        "test_a_fork_sees_no_clock_and_both_processes_start_their_own",
        "test_fork_works_while_other_threads_allocate",
        "test_the_workers_stop_for_a_fork_and_start_again",
    ],
}


def pytest_collection_modifyitems(items):
    reasons = {name: reason for reason, names in UNFIT_FOR_EMULATION.items() for name in names}
    for item in items:
        if reason := reasons.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))
