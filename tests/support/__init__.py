"""What the black-box tests share: processes, a server, an OTLP receiver and a mock of the model."""
