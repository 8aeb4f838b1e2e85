import inversion


def test_the_hidden_body_is_found(tmp_path):
    model, misfits = inversion.invert(15)
    assert inversion.error(model) < 0.2 and min(misfits) < misfits[0] / 300
    inversion.draw(model, misfits, tmp_path / "found.png")
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")
