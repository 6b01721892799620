import pytest

import bmmjax


@pytest.mark.parametrize("name", ["model", "link"])
def test_saving_never_replaces_a_read_only_file(tmp_path, name):
    model, path = bmmjax.BetaBinomialMixture(1).fit([0, 1, 9, 10], 10), tmp_path / "model"
    path.write_text("precious")
    path.chmod(0o444)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(ValueError, match=f"{name} is read-only"):
        bmmjax.save(model, tmp_path / name)
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("precious", 2)
    path.chmod(0o640)
    bmmjax.save(model, tmp_path / name)
    assert (bmmjax.load(path).mean_, path.stat().st_mode & 0o777) == (model.mean_, 0o640)
