from segre_dist import console


def test_plain_progress_estimates_from_whole_batches(monkeypatch, capsys):
    """Four results arrive together every 40 seconds."""
    clock = [0.0]
    monkeypatch.setattr(console.time, "monotonic", lambda: clock[0])
    with console.progress("work", 12) as advance:
        for index in range(12):
            clock[0] = 40.0 * (index // 4 + 1)
            advance()
    assert capsys.readouterr().err.splitlines() == [
        "work 1/12",
        "work 5/12, 0:01:10 left",
        "work 9/12, 0:00:30 left",
        "work 12/12",
    ]


def test_data_is_printed_as_text(capsys):
    console.show("[red]a[/] :smile: \x1b[2Jb")
    assert capsys.readouterr().out == "[red]a[/] :smile:  [2Jb\n"
