# The set-up of docs/gate.md, for Traefik, in front of an application on port 8472. Run it with:
#   traefik --entrypoints.web.address=127.0.0.1:8470 --providers.file.filename=traefik-routes.yml
http:
  routers:
    login:
      rule: Host(`login.example.localhost`) && !PathRegexp(`^/api/(auth|backend)`)
      service: pqsk
    app:
      rule: Host(`app.example.localhost`)
      middlewares: [gate, no-store]
      service: app
    preflight:
      rule: Host(`app.example.localhost`) && HeaderRegexp(`Access-Control-Request-Method`, `.`)
      middlewares: [preflight]
      service: pqsk

  middlewares:
    gate:
      forwardAuth:
        address: http://127.0.0.1:8471/api/auth/group/staff/under/staff/post-quantum-under/vault?redirect
        # The gate must hear the path from Traefik, and not from the client.
        trustForwardHeader: false
        # Traefik drops the request's headers that match, and puts the gate's in their place.
        authResponseHeadersRegex: ^(Remote.*|Cookie)$
    # A browser would show a stored page after its user has signed out.
    no-store:
      headers:
        customResponseHeaders: {Cache-Control: no-store}
    preflight:
      replacePath: {path: /api/auth/preflight}

  services:
    pqsk:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8471"}]
    app:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8472"}]
