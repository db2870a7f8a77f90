import FoundationEssentials
import Glibc
import Synchronization

/// The record of one request, from its start to its result, retries and redirects included.
///
/// Its properties are not redacted. Its text hides query values and all but the harmless headers, unless asked.
public struct Trace: Sendable, CustomStringConvertible {
    private static let shownBytes = 4096

    /// The request as its parts built it, before middleware, cookies and credentials.
    public let request: RawRequest
    /// The last response, if there was one.
    public let response: RawResponse?
    /// Why the request failed, if it did.
    public let error: (any Error)?
    /// How long it all took.
    public let duration: Duration
    /// Whether this was an embedded queue's attempt at a job. If so, a refusal is a response and not an error.
    public let isQueued: Bool

    /// One line, such as `GET https://shop.example/todos?done=*** -> 200 in 12ms`.
    public var description: String { summary(revealingSecrets: false) }

    /// The line and the headers. With `revealingSecrets` nothing is hidden, and the bodies' starts are shown too.
    public func report(revealingSecrets: Bool = false) -> String {
        func lines(_ mark: String, _ headers: Headers, _ body: RawBody) -> [String] {
            var lines = headers.map { revealingSecrets ? $0 : $0.masked }.map { "\($0.name): \($0.value)" }
            if let data = body.data, !data.isEmpty {
                let start = String(decoding: data.prefix(Self.shownBytes), as: UTF8.self)
                lines.append("[\(data.count.asByteSize)]" + (revealingSecrets ? " \(start)" : ""))
            }
            return lines.map { "\(mark) \($0.printable)" }
        }
        let sent = lines(">", request.headers, request.body)
        let received = response.map { lines("<", $0.headers, $0.body) } ?? []
        return ([summary(revealingSecrets: revealingSecrets)] + sent + received).joined(separator: "\n")
    }

    private func summary(revealingSecrets: Bool) -> String {
        let url = revealingSecrets ? request.url.description : request.url.description.maskingQuery
        var outcome = response.map { [String($0.status)] } ?? []
        if let source = response?.source, source != .network { outcome.append(source == .stale ? "stale" : "cached") }
        if let error { outcome.append(Self.describe(error, revealingSecrets: revealingSecrets)) }
        return "\(request.method) \(url) -> \(outcome.joined(separator: ", ")) in \(duration.roughText)".printable
    }

    private static func describe(_ error: any Error, revealingSecrets: Bool) -> String {
        if error is CancellationError { return "cancelled" }
        guard let error = error as? RequestError else { return "\(error)" }
        // The message of an error that has a response can quote the body, so only the kind is shown.
        return error.response == nil || revealingSecrets ? error.message : error.kind.description
    }
}

extension Client {
    /// A handler's registration. It lasts until it is cancelled, whether or not it is kept.
    public struct Subscription: Sendable {
        fileprivate let observers: Observers
        fileprivate let id: Int

        /// Stops calling the handler for later requests.
        public func cancel() { observers.remove(id) }
    }

    /// Calls `handler` as each request of this client, or of a copy of it, ends. It must return quickly, unless the
    /// client has a ``CallbackQueue``.
    @discardableResult
    public func observe(_ handler: @escaping @Sendable (Trace) -> Void) -> Subscription {
        observeDirectly(settings.onCallbackQueue(handler))
    }

    func observeDirectly(_ handler: @escaping @Sendable (Trace) -> Void) -> Subscription {
        Subscription(observers: observers, id: observers.add(handler))
    }
}

/// Whoever follows what a client does, such as the handlers given to `Client.observe`. Copies of a client share it.
final class Observers: Sendable {
    typealias Observer = @Sendable (Trace) -> Void

    private let state = Mutex<(lastID: Int, handlers: [(id: Int, handler: Observer)])>((0, []))
    /// The sequences that wait for changes, unless the client has a cache.
    let watchers = ResourceWatchers()
    /// By the socket of their daemon.
    private let deliveryFollowers = Mutex<[String: DeliveryFollower]>([:])

    var all: [Observer] { state.withLock { $0.handlers }.map(\.handler) }

    func add(_ handler: @escaping Observer) -> Int {
        state.withLock { state in
            state.lastID += 1
            state.handlers.append((state.lastID, handler))
            return state.lastID
        }
    }

    func remove(_ id: Int) { state.withLock { $0.handlers.removeAll { $0.id == id } } }

    func setDeliveryFollower(_ follower: DeliveryFollower, for socket: String) {
        deliveryFollowers.withLock { $0[socket] = follower }
    }

    /// To be called when a sequence has begun or ended.
    func updateDeliveryFollowers() {
        for follower in deliveryFollowers.withLock({ $0 }).values { follower.updateConnection() }
    }
}

/// Logs each request as it ends, with secrets hidden unless asked.
public struct TrafficLog: RequestPart {
    /// The settings that this part applies.
    public let parts: Parts

    /// Writes each ``Trace/report(revealingSecrets:)`` to `sink`, or else to standard error.
    ///
    /// The sink runs on the client's ``CallbackQueue``, if it has one.
    public init(revealingSecrets: Bool = false, to sink: (@Sendable (String) -> Void)? = nil) {
        parts = .change { settings in
            if let sink {
                settings.logSinks.append { sink($0.report(revealingSecrets: revealingSecrets)) }
            } else {
                settings.observers.append { trace in
                    let text = trace.report(revealingSecrets: revealingSecrets) + "\n"
                    _ = write(STDERR_FILENO, text, text.utf8.count)
                }
            }
        }
    }
}
