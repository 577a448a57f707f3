"""One web page. A report holds its data; a server's asks for it."""
