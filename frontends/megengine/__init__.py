from converter.frontend import Frontend

frontend = Frontend("megengine", lambda source: None, None)
