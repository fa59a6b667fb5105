from converter.frontend import Frontend

frontend = Frontend("caffe", lambda source: None, None)
