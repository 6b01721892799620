import pytest

from bmmjax.cli import run


@pytest.fixture
def command(capsys):
    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return err if status else out

    return call
