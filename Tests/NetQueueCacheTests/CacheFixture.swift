import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueStorage
import NetQueueTesting
import Synchronization
import TestSupport

enum Backend: CaseIterable {
    case transient, file, sqlite, encrypted
}

/// A cache in front of a fake server, with a manual clock.
final class CacheFixture: Sendable {
    let clock = ManualClock()
    let server = FakeTransport { _ in RawResponse(status: 404) }
    let folder: TemporaryFolder
    let storage: any Storage
    private let current: Mutex<ResponseCache?> = Mutex(nil)
    private let options: ResponseCache.Options

    init(
        _ backend: Backend = .transient, storage: (any Storage)? = nil, maxSize: Int = 64 << 20,
        memorySize: Int = 16 << 20, ownsStorage: Bool = false
    ) throws {
        folder = try TemporaryFolder()
        self.storage =
            switch backend {
            case .transient: storage ?? TransientStorage()
            case .file: try FileStorage(path: folder["cache"])
            case .sqlite: try SQLiteStorage(path: folder["cache.db"])
            case .encrypted: try EncryptedStorage(TransientStorage(), key: Data(repeating: 7, count: 32))
            }
        var options = ResponseCache.Options()
        options.time = clock
        options.maxSize = maxSize
        options.memorySize = memorySize
        options.ownsStorage = ownsStorage
        self.options = options
        restart()
    }

    var cache: ResponseCache { current.withLock { $0 } ?? ResponseCache() }
    var fetches: Int { server.requests.count }

    /// Replaces the cache by a new one on the same storage, as a restart of the program does.
    func restart() { current.withLock { $0 = ResponseCache(storage: storage, options: options) } }

    func serve(_ text: String, _ headers: Headers = [:], status: Int = 200) {
        server.answer { _ in RawResponse(status: status, headers: headers, text: text) }
    }

    func send(
        _ method: HTTPMethod = .get, _ target: String = "/a", _ headers: Headers = [:],
        change: (inout RawRequest) -> Void = { _ in }
    ) async throws -> RawResponse {
        var request = RawRequest(method, try RawURL("http://shop.test" + target), headers: headers)
        change(&request)
        return try await cache.send(request, next: server)
    }

    /// The body of a GET.
    @discardableResult
    func get(_ target: String = "/a", _ headers: Headers = [:], change: (inout RawRequest) -> Void = { _ in })
        async throws -> String
    {
        try await send(.get, target, headers, change: change).text
    }

    /// The names of the stored records and chunks.
    func items() async throws -> [String] {
        try await storage.entries(withPrefix: "").map(\.key).filter { !$0.hasSuffix("salt") && !$0.hasSuffix("order") }
            .sorted()
    }
}

extension ResponseCache.FreshHit {
    var response: RawResponse? { if case .found(let response, _) = self { response } else { nil } }
    var suspendedLookup: ResponseCache.SuspendedLookup? {
        if case .inStorage(let lookup) = self { lookup } else { nil }
    }
}

extension RawResponse {
    var text: String {
        get async throws { String(decoding: try await body.collect(upTo: .max), as: UTF8.self) }
    }
}

/// A body that arrives in pieces, and then ends or breaks off.
actor PiecewiseBody: BodyStream {
    private var pieces: ArraySlice<Data>
    private let isCutShort: Bool

    init(_ data: Data, size: Int = 50_000, isCutShort: Bool = false) {
        pieces = stride(from: 0, to: data.count, by: size).map { Data(data.dropFirst($0).prefix(size)) }[...]
        self.isCutShort = isCutShort
    }

    func read() throws -> Data? {
        if pieces.isEmpty, isCutShort { throw RequestError(.connectionLost, "cut short") }
        return pieces.popFirst()
    }
}

/// Blocks the fake server's handlers until it is opened.
final class Gate: Sendable {
    private let isOpen = Atomic(false)

    func open() { isOpen.store(true, ordering: .relaxed) }

    func pass() async throws { try await eventually("the gate opening") { isOpen.load(ordering: .relaxed) } }
}
