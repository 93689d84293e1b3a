from derivjax.recording.recorder import Recorder


def record(program):
    recorder = Recorder()
    with recorder.recording():
        program()
    return recorder
