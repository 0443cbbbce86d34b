"""What faces the engines: transport, profiles, routing and admission."""
