from converter.frontend import Frontend

frontend = Frontend("tensorflow", lambda source: None, None)
