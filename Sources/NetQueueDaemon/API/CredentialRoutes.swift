import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueHTTPServer
import NetQueueSystem
import NetQueueWire

/// The routes under `/v1/credentials`. They accept secrets, and never return one.
struct CredentialRoutes: Sendable {
    private static let maxBodySize = 8 << 20
    private static let members = ["kind", "origins", "header", "secret"]
    private static let settableKinds = CredentialKind.allCases.filter { $0 != .learned }

    let store: CredentialStore
    let cache: ResponseCache

    /// Answers a request whose path has these decoded segments after `/v1/credentials`.
    func respond(to request: APIRequest, path: [String]) async throws -> RawResponse {
        if request.method == .put || request.method == .delete { try request.allow([]) }
        switch (request.method, path.count) {
        case (.get, 0):
            try await store.reload()
            return try .json(CredentialList(credentials: store.all.map(CredentialView.init)))
        case (.get, 1):
            return try .json(CredentialView(known(path[0])))
        case (.put, 1):
            return try await .json(set(path[0], from: request.body(upTo: Self.maxBodySize)))
        case (.delete, 1):
            guard try await store.remove(path[0]) != nil else { throw unknown(path[0]) }
            _ = await cache.remove(identity: path[0])
            Log.info("removed the credential \(path[0].quoted)")
            return RawResponse(status: 204)
        case (_, 2) where path[1] == "cookies":
            guard request.method == .get else { return .methodNotAllowed([.get]) }
            return try await .json(large: cookies(of: known(path[0])))
        case (_, 0), (_, 1):
            return .methodNotAllowed(path.isEmpty ? [.get] : [.get, .put, .delete])
        default:
            throw HTTPProblem(status: 404, detail: "there is no such route under /v1/credentials")
        }
    }

    private func set(_ name: String, from json: Data) async throws -> CredentialView {
        // The error is fixed text, since the decoder's message or an unknown member's name could reveal the secret.
        guard let given = try? WireCoding.decode(CredentialBody.self, from: json),
            (try? JSON(parsing: json))?.object?.keys.allSatisfy(Self.members.contains) == true
        else {
            throw InputError(
                "the body must be JSON with the strings kind and secret, the list origins, and nothing else but header")
        }
        guard let kind = Self.settableKinds.first(where: { $0.rawValue == given.kind }) else {
            throw InputError("the kind must be one of " + Self.settableKinds.map(\.rawValue).joined(separator: ", "))
        }
        guard kind == .header || given.header == nil else { throw InputError("only the kind header takes a header") }
        var origins: [Origin] = []
        for origin in try given.origins.map(Origin.init(_:)) where !origins.contains(origin) { origins.append(origin) }
        let secret = try await BlockingExecutor.compute {
            try Secret(kind, header: given.header, from: Data(given.secret.utf8))
        }
        let summary = try await store.set(name, to: secret, origins: origins)
        Log.info("set the credential \(name.quoted)")
        return CredentialView(summary)
    }

    private func cookies(of credential: CredentialSummary) async throws -> CookieList {
        guard credential.kind == .cookies else {
            let state = credential.isDamaged ? "is damaged; set it again" : "is not a cookie jar"
            throw InputError("the credential \(credential.name.quoted) \(state)")
        }
        let cookies = try await store.cookies(of: credential.name).map { cookie in
            var view = CookieList.Cookie(
                name: String(decoding: cookie.name, as: UTF8.self), domain: cookie.domain,
                path: String(decoding: cookie.path, as: UTF8.self))
            view.expiresAt = cookie.expiry.map(Date.init(milliseconds:))
            return view
        }
        return CookieList(cookies: cookies)
    }

    private func known(_ name: String) throws -> CredentialSummary {
        guard let summary = store[name] else { throw unknown(name) }
        return summary
    }

    private func unknown(_ name: String) -> HTTPProblem {
        HTTPProblem(status: 404, detail: "there is no credential named \(name.quoted)")
    }
}

extension CredentialView {
    fileprivate init(_ summary: CredentialSummary) {
        self.init(
            name: summary.name, kind: summary.kind?.rawValue ?? "unknown", origins: summary.origins.map(\.description))
        updatedAt = summary.setAt
        problem = summary.isDamaged ? "damaged; set it again" : nil
    }
}
