"""The Jupyter kernel, judged by Jupyter's own client and its suite for kernels."""

import queue

import jupyter_kernel_test
import nbformat
import pytest
from harness import tshell
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_DATA_DIR", str(tmp_path_factory.mktemp("jupyter") / "data"))
        assert tshell("kernel", "--install").returncode == 0
        yield


class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name, language_name, file_extension = "tshell", "lua", ".lua"
    code_hello_world = "print('hello, world')"
    code_stderr = "io.stderr:write('trouble')"
    completion_samples = ({"text": "ts.imsh", "matches": {"imshow"}},)
    complete_code_samples = ("1", "local a = 1\na + 1", "?sum")
    incomplete_code_samples = ("for i = 1, 2 do", "f(")
    invalid_code_samples = ("x = = 1",)
    code_generate_error = "error('no')"
    code_execute_result = ({"code": "1 + 2", "result": "3"},)
    code_display_data = ({"code": "ts.plot({1, 2}):show()", "mime": "image/png"},)
    code_inspect_sample = "ts.sum"
    # The kernel has no pager, no history of its own and nothing that clears output.
    test_pager = test_history = test_clear_output = None


def test_nbclient_runs_a_notebook():
    cells = [
        "local x = ts.arange(4)",
        "print('a'); io.write('é')\nx:sum()",
        "ts.hist(x)",
        "x:nope()",
        "_ ~= nil",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="tshell", allow_errors=True, timeout=120).execute()
    nbformat.validate(notebook)
    _, (*printed, total), (plot,), (error,), (after,) = (cell.outputs for cell in notebook.cells)
    assert "".join(o.text for o in printed) == "a\né" and total.data["text/plain"] == "6"
    assert (
        "image/png" in plot.data
        and "no field 'nope'" in error.evalue
        and after.execution_count == 5
    )


@pytest.fixture
def kernel():
    manager, client = start_new_kernel(kernel_name="tshell")
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel()


def test_output_streams_and_an_interrupt_keeps_the_variables(kernel):
    manager, client = kernel
    manager.interrupt_kernel()
    client.execute("local kept = 7", reply=True, timeout=60)
    client.execute("print('going'); while true do end")
    client.execute("kept = 0")
    while client.get_iopub_msg(60)["msg_type"] != "stream":
        pass
    assert client.hb_channel.is_beating()
    client.kernel_info()
    manager.interrupt_kernel()
    replies = [client.get_shell_msg(60)["content"] for _ in range(3)]
    assert [reply["status"] for reply in replies] == ["error", "aborted", "ok"]
    assert client.execute("assert(kept == 7)", reply=True, timeout=60)["content"]["status"] == "ok"


def test_user_expressions(kernel):
    asked = {"twice": "2 * a", "wrong": "a.b"}
    reply = kernel[1].execute("local a = 4", user_expressions=asked, reply=True, timeout=60)
    found = reply["content"]["user_expressions"]
    assert found["twice"] == {"status": "ok", "data": {"text/plain": "8"}, "metadata": {}}
    assert found["wrong"]["status"] == "error" and "index a number" in found["wrong"]["evalue"]


def test_completion_counts_characters(kernel):
    reply = kernel[1].complete("x = 'é€' .. ts.imsh + 1", 19, reply=True, timeout=60)["content"]
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["imshow"], 15, 19)


def test_a_wrongly_signed_or_repeated_message_is_not_run(kernel):
    _, client = kernel
    client.execute("count = 0", reply=True, timeout=60)
    frames = client.session.serialize(
        client.session.msg("execute_request", {"code": "count = count + 1"})
    )
    for message in [
        [frames[0], b"0" * 64, *frames[2:]],
        [frames[0], b"", *frames[2:]],
        [b"noise"],
        frames,
        frames,
    ]:
        client.shell_channel.socket.send_multipart(message)
    assert client.execute("assert(count == 1)", reply=True, timeout=60)["content"]["status"] == "ok"
    with pytest.raises(queue.Empty):
        client.get_shell_msg(0.2)
