# A transfer host: it moves and verifies bundles, and holds no data and no private federation key.
version: 1
party: server            # Whose files leave through this host: a site's name, or `server`.

# The drop that the other side reaches. outbox/ is pushed to it, and inbox/ is pulled from it.
transport:
  url: null              # sftp://USER@HOST/FOLDER, scp://..., ftps://..., or a folder
  # pull_url: sftp://USER@HOST/OTHER   # If `url` takes uploads only.
  # identity: id_ed25519               # A private SSH key, or a TLS client certificate with its key.
  # password_file: password.txt        # Or password_env: NAME. Also the passphrase of `identity`.
  # fingerprint: SHA256:...            # The host key or certificate. Or `ca: FILE`, or `known_hosts: FILE`.
  # timeout: 60                        # Seconds of silence.
  # retries: 3
  # sites:                             # For the server: a drop for each site.
  #   north: sftp://USER@HOST/north

# The drop that the party's own machine pushes to and pulls from, with the same keys as above.
# Without it, carry the party's outbox/ into outbox/ here, and inbox/ here into the party's inbox/.
inside:
  url: null
