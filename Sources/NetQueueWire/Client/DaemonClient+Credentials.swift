import NetQueueCore

extension DaemonClient {
    package func credentials() async throws -> Reply<CredentialList> {
        try await call(request(.get, "/v1/credentials"))
    }

    package func setCredential(_ name: String, to body: CredentialBody) async throws -> Reply<CredentialView> {
        try await call(request(.put, path(ofCredential: name)).carrying(body))
    }

    package func removeCredential(_ name: String) async throws {
        _ = try await send(request(.delete, path(ofCredential: name)))
    }

    package func cookies(ofCredential name: String) async throws -> Reply<CookieList> {
        try await call(request(.get, path(ofCredential: name) + "/cookies"))
    }

    private func path(ofCredential name: String) -> String { "/v1/credentials/" + name.utf8.percentEncoded() }
}
