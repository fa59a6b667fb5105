from converter.frontend import Frontend

frontend = Frontend("pytorch", lambda source: None, None)
