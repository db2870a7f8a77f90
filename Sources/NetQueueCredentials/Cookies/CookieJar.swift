import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// Keeps the cookies that servers set, and sends them back as RFC 6265 prescribes.
///
///     let jar = CookieJar(storage: try FileStorage(path: "cookies"))
///
/// Session cookies last as long as the storage does, so that a login outlives a restart. Several processes can share
/// a jar. The `Set-Cookie` lines that it consumes are removed from the response.
public final class CookieJar: Middleware {
    private let storage: any Storage
    private let name: String
    package let time: any TimeSource

    /// Makes a jar. Jars with different names can share a storage.
    public init(storage: any Storage = TransientStorage(), name: String = "default", time: (any TimeSource)? = nil) {
        self.storage = storage
        self.name = name
        self.time = time ?? InheritedClock()
    }

    private var key: String { "cookies/" + name }

    /// The names and values of the cookies that a request to `url` would carry.
    public func cookies(for url: String) async throws -> [(name: String, value: String)] {
        try await load().list.cookies(for: RawURL(url), at: time.now)
            .map { (String(decoding: $0.name, as: UTF8.self), String(decoding: $0.value, as: UTF8.self)) }
    }

    /// Takes a `Set-Cookie` value as if `url` had sent it.
    public func setCookie(_ line: String, from url: String) async throws {
        let url = try RawURL(url)
        try await edit { [now = time.now] in $0.receive([Data(line.utf8)], from: url, at: now) }
    }

    /// Adds the cookies in a Netscape cookies.txt. If a line is bad, the error names it and none is added.
    public func importCookies(from file: Data) async throws {
        let imported = try Cookies(netscapeFile: file)
        try await edit { [now = time.now] in $0.merge(imported, at: now) }
    }

    /// Forgets every cookie, as at a logout. What was cached for the jar until now is no longer used for it.
    public func removeAll() async throws { try await storage.remove(key) }

    /// Adds the jar's cookies to a request, and keeps those that its response sets.
    public func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        let record: JarRecord
        do {
            record = try await load()
        } catch let error where !(error is CancellationError) {
            throw RequestError(.local, "cannot read the cookie jar \(name.quoted): \(error)", request: request)
        }
        var outgoing = record.list.adding(to: request, at: time.now)
        outgoing.identity = Identity(
            name: (request.identity.map { $0.name + " " } ?? "") + "jar:" + record.id,
            incarnation: request.identity?.incarnation)

        outgoing.keepCookies = { try await self.keepCookies(of: &$0, to: request, jarID: record.id) }
        var response = try await next.send(outgoing)
        try await outgoing.keepCookies?(&response)
        return response
    }

    /// A request's headers with the jar's cookies added, for a request that someone else will send.
    package func addingCookies(to headers: Headers, for url: RawURL) async throws -> Headers {
        try await load().list.adding(to: RawRequest(.get, url, headers: headers), at: time.now).headers
    }

    private func keepCookies(of response: inout RawResponse, to request: RawRequest, jarID: String) async throws {
        let lines = response.takeSetCookies()
        if lines.isEmpty { return }
        do {
            try await storage.modify(key) { [now = time.now] data in
                // A logout changes the jar's id, so a response that arrives after it cannot restore the session.
                guard var latest = try data.map(JarRecord.init), latest.id == jarID else { return }
                latest.list.receive(lines, from: request.url, at: now)
                data = latest.data
            }
        } catch let error where !(error is CancellationError) {
            var failure = RequestError(
                .local, "cannot save to the cookie jar \(name.quoted): \(error)", request: request,
                mayHaveBeenSent: true)
            failure.response = response
            throw failure
        }
    }

    private func load() async throws -> JarRecord {
        if let data = try await storage.read(key) { return try JarRecord(data) }
        return try await edit { _ in }
    }

    @discardableResult
    private func edit(_ change: @escaping @Sendable (inout Cookies) -> Void) async throws -> JarRecord {
        try await storage.modify(key) { data in
            var record = try data.map(JarRecord.init) ?? JarRecord()
            change(&record.list)
            data = record.data
            return record
        }
    }
}

/// A ``CookieJar`` as it is stored.
private struct JarRecord {
    private static let version = 1

    /// Random, and part of the cache identity, so that two jars never share a cached response.
    var id = SecureRandom.bytes(12).hex
    var list = Cookies()

    var data: Data {
        var writer = RecordWriter(version: Self.version)
        writer.write(id)
        writer.write(list.cookies) { $0.write($1) }
        return writer.checkedData
    }
}

extension JarRecord {
    init(_ data: Data) throws {
        do {
            var reader = try RecordReader(checked: data, version: Self.version)
            try self.init(id: reader.string(), list: Cookies(reader.list { try $0.cookie() }))
        } catch RecordError.damaged {
            throw StorageError(.damaged, "the stored cookies are damaged; removeAll() starts the jar afresh")
        } catch {
            throw StorageError(.unavailable, "\(error)")
        }
    }
}
