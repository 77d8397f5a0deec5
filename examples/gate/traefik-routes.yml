# The set-up of docs/gate.md, for Traefik, in front of an application on port 8472. Run it with:
#   traefik --entrypoints.web.address=127.0.0.1:8470 --providers.file.filename=traefik-routes.yml
http:
  routers:
    login:
      rule: Host(`login.example.localhost`) && !PathRegexp(`^/api/(auth|backend)`)
      service: pqsk
    app:
      rule: Host(`app.example.localhost`)
      middlewares: [gate]
      service: app
    vault:
      # Broad on purpose: applications also serve their vault at /Vault, /vault%2F and the like.
      rule: Host(`app.example.localhost`) && PathRegexp(`(?i)vault`)
      middlewares: [post-quantum-gate]
      service: app

  # Traefik drops the request's headers that match, and puts the gate's in their place.
  middlewares:
    gate:
      forwardAuth:
        address: http://127.0.0.1:8471/api/auth
        authResponseHeadersRegex: ^(Remote.*|Cookie)$
    post-quantum-gate:
      forwardAuth:
        address: http://127.0.0.1:8471/api/auth/post-quantum
        authResponseHeadersRegex: ^(Remote.*|Cookie)$

  services:
    pqsk:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8471"}]
    app:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8472"}]
