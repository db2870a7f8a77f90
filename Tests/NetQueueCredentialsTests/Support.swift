import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueTesting
import Synchronization

let shop = Origin(isSecure: true, host: "shop.example")

func get(_ url: String = "https://shop.example/me", as identity: Identity? = nil) throws -> RawRequest {
    var request = RawRequest(.get, try RawURL(url))
    request.identity = identity
    return request
}

/// An API and its token endpoint. Each refresh token is good once, and only the newest access token is accepted.
final class TokenServer: Transport {
    struct State {
        var granted = 0
        var tokenRequests: [RawRequest] = []
        var acceptsTokens = true
        var refreshToken = "refresh-0"
        var onTokenRequest: @Sendable () async throws -> Void = {}
        var onAPIRequest: @Sendable () async throws -> Void = {}
    }

    static let grant = """
        {"token_url": "https://auth.example/token", "client_id": "till", "client_secret": "s&cret",
         "refresh_token": "refresh-0", "access_token": "expired"}
        """

    let state = Mutex(State())

    var tokenRequests: [RawRequest] { state.withLock { $0.tokenRequests } }

    func send(_ request: RawRequest) async throws -> RawResponse {
        guard request.url.path == "/token" else {
            try await state.withLock { $0.onAPIRequest }()
            let isGood = state.withLock {
                $0.acceptsTokens && request.headers[.authorization] == "Bearer access-\($0.granted)"
            }
            return RawResponse(status: isGood ? 200 : 401)
        }
        try await state.withLock { $0.onTokenRequest }()
        let form = String(decoding: request.body.data ?? Data(), as: UTF8.self).fields(separatedBy: "&")
        return state.withLock { state in
            state.tokenRequests.append(request)
            guard form.contains("refresh_token=\(state.refreshToken)") || form.contains("grant_type=client_credentials")
            else { return RawResponse(status: 400, text: #"{"error": "invalid_grant"}"#) }
            state.granted += 1
            state.refreshToken = "refresh-\(state.granted)"
            let answer: JSON = [
                "access_token": "access-\(state.granted)", "refresh_token": .string(state.refreshToken),
                "expires_in": 3600,
            ]
            return RawResponse(status: 200, text: answer.description)
        }
    }
}

/// A storage in memory whose disk can fill.
final class FillingStorage: Storage {
    let isFull = Atomic(false)
    let writes = Atomic(0)
    private let base = TransientStorage()

    func read(_ key: String) async -> Data? { await base.read(key) }
    func entries(withPrefix prefix: String) async -> [StorageEntry] { await base.entries(withPrefix: prefix) }

    func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await update(key, durability: durability) { _ in value }
    }

    func update(_ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?) async throws {
        if isFull.load(ordering: .relaxed) { throw StorageError(.unavailable, "the disk is full") }
        writes.add(1, ordering: .relaxed)
        await base.update(key, durability: durability, change)
    }
}
