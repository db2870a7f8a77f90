import FoundationEssentials
import NetQueueSystem
import Synchronization

/// Sends requests to one service, with settings that they all share.
///
///     let client = try Client("https://shop.example/api") {
///         Header("X-App", "till/1.0")
///         Retry(attempts: 3)
///     }
///     let todos = try await client.send(Request<[Todo]>("todos"))
///
/// Clients are cheap to make, safe to share between tasks, and need no closing. All share one pool of connections.
public struct Client: Sendable, CustomStringConvertible {
    private(set) var settings = RequestSettings()
    let givenName: String?
    let observers: Observers

    /// Makes a client whose requests are relative to `baseURL`. Without one, each request needs a whole URL.
    public init(
        _ baseURL: String? = nil, name: String? = nil, @RequestBuilder parts: () throws -> Parts = { Parts() }
    ) throws {
        self.init(name: name)
        let basics = Parts { if let baseURL { BaseURL(baseURL) } }
        self = try with(basics.overridden(by: parts()))
    }

    /// Makes a client whose requests are relative to a `URL`.
    @_disfavoredOverload
    public init(_ baseURL: URL, name: String? = nil, @RequestBuilder parts: () throws -> Parts = { Parts() }) throws {
        try self.init(baseURL.absoluteString, name: name, parts: parts)
    }

    private init(name: String?) {
        givenName = name
        observers = Observers()
        settings.headers.add(Header(.userAgent, "netqueue/\(netqueueVersion)"), named: .userAgent)
        settings.endLayer()
    }

    /// The name by which queued jobs refer to this client: the name it was given, or else its base URL.
    public var name: String { givenName ?? settings.base.map { $0.origin.description + $0.path } ?? "default" }

    /// `name` in the form that lanes, identities and errors use. These reach logs, so a base URL's path, which may
    /// hold a secret, is replaced by its hash. So is a name that is too long or not printable.
    var jobName: String {
        let digest = Digest(of: Data(name.utf8))
        if givenName == nil, let base = settings.base, base.origin.host.utf8.count < 200 {
            return base.origin.description + (base.path == "/" ? "" : "#\(digest.description.prefix(16))")
        }
        let fits = (1...Limits.name).contains(name.utf8.count) && name == name.printable.trimmed
        return fits ? name : "client-\(digest)"
    }

    /// The client's name, less any path. Printing a client shows none of its secrets.
    public var description: String { "Client(\(jobName))" }

    /// A copy with more parts, which win over its own. It shares the cache, cookies and observers.
    public func with(@RequestBuilder _ parts: () throws -> Parts) throws -> Client { try with(parts()) }

    private func with(_ parts: Parts) throws -> Client {
        var copy = self
        do {
            try parts.apply(to: &copy.settings)
            copy.settings.executor = copy.settings.executor ?? copy.settings.pipeline.makeExecutor()
        } catch {
            throw RequestError.buildFailure(error)
        }
        return copy
    }

    /// Sends a request and returns its result. It throws ``RequestError`` or `CancellationError`.
    @discardableResult
    public func send<Value>(_ endpoint: some Endpoint<Value>) async throws -> Value {
        try await response(for: endpoint).value
    }

    /// Sends a request and returns its result, with the status, the headers and where it came from.
    public func response<Value>(for endpoint: some Endpoint<Value>) async throws -> Response<Value> {
        let prepared = try PreparedRequest(endpoint, over: settings)
        return try await response(to: prepared.raw(), prepared)
    }

    func response<Value>(to request: RawRequest, _ prepared: PreparedRequest<Value>) async throws -> Response<Value> {
        try await traced(request, settings: prepared.settings) { _ in try await prepared.send(request) }
    }

    /// Runs `exchange`, adds the request to any error, and reports a `Trace` to the observers, if there are any.
    func traced<Value>(
        _ request: RawRequest, settings: RequestSettings, _ exchange: (RequestSettings) async throws -> Response<Value>
    ) async throws -> Response<Value> {
        let listeners = settings.logSinks.map(settings.onCallbackQueue) + settings.observers + observers.all
        let start = listeners.isEmpty ? .zero : settings.pipeline.clock.uptime
        func report(_ response: RawResponse?, _ error: (any Error)?) {
            guard !listeners.isEmpty else { return }
            let duration = settings.pipeline.clock.uptime - start
            let trace = Trace(
                request: request, response: response, error: error, duration: duration, isQueued: settings.isQueued)
            for listener in listeners { listener(trace) }
        }
        do {
            try Task.checkCancellation()
            let response = try await exchange(settings)
            report(response.raw, nil)
            return response
        } catch {
            let error = RequestError.addingContext(error, request: request)
            report((error as? RequestError)?.response, error)
            throw error
        }
    }

    private static let processWide = Mutex(Client(name: nil))
    @TaskLocal private static var scoped: Client?

    /// The client of ``Endpoint/send()``. At first it has no base URL. Setting it affects the whole process.
    public static var current: Client {
        get { scoped ?? processWide.withLock { $0 } }
        set { processWide.withLock { $0 = newValue } }
    }

    /// Runs `work`, and the tasks that it starts, with this client as ``current``.
    public nonisolated(nonsending) func asCurrent<Value>(_ work: () async throws -> Value) async rethrows -> Value {
        try await Self.$scoped.withValue(self, operation: work)
    }
}

extension RawResponse {
    /// Reads the body into memory.
    mutating func collect(upTo limit: Int, answering request: RawRequest) async throws -> Response<Data> {
        let data = try await body.collect(upTo: limit)
        body = RawBody(data)
        return Response(value: data, url: redirectedTo ?? request.url, raw: self)
    }
}
