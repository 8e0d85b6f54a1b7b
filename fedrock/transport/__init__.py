"""Moving bundles over SFTP, SCP, FTPS or a folder."""
