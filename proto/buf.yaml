version: v2
lint:
  use: [STANDARD]
  # The turn RPCs share their request and event types on purpose.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
breaking:
  use: [FILE]
