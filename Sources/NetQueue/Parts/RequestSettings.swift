import Dispatch
import FoundationEssentials
import NetQueueSystem

/// The result of applying parts. A `Client` holds its own, and `PreparedRequest` applies a request's parts to a copy.
struct RequestSettings: Sendable {
    var base: RawURL?
    var version: String?
    var headers = LayeredList<Header.Name, Header>()
    var query = LayeredList<String, String>()
    var parameters = LayeredList<String, Parameters.PlacedValue>()
    /// The headers that ``Auth`` parts have set.
    var authHeaders: [Header.Name] = []
    /// Held until `endLayer` binds it to the base URL, which a later part of the same block may set.
    var unboundCredential: Credential?
    var body: Body?
    var transfer = TransferOptions()
    var cachePolicy = CachePolicy.standard
    var deadline: Duration?
    var stalePaths: [RequestPath] = []
    var callbackQueue: DispatchQueue?
    var coding = Coding.standard
    var checks = ResponseChecks()
    var observers: [@Sendable (Trace) -> Void] = []
    /// Observers that run on the `callbackQueue`, which a later part may set.
    var logSinks: [@Sendable (Trace) -> Void] = []
    var job = JobOptions()
    var usesClientLane = true
    /// Whether this is an embedded queue's attempt at a job.
    var isQueued = false

    var pipeline = PipelineSettings() {
        didSet { executor = nil }
    }
    /// Cached from `pipeline`. A client builds it once, and a request reuses it unless its parts change the pipeline.
    var executor: RequestExecutor?

    /// Ends a block of parts. Parts that are applied later override it.
    mutating func endLayer() {
        if let credential = unboundCredential.take() { pipeline.steps.use(credential, at: base?.origin) }
        headers.endLayer()
        query.endLayer()
        parameters.endLayer()
    }

    /// The identity that partitions the cache. The cache reads `Authorization` itself, but cannot recognise a token
    /// in a custom header, so such tokens are hashed here.
    func identity(sending headers: Headers) -> Identity? {
        if let identity = pipeline.steps.identity { return identity }
        let tokens = authHeaders.compactMap { $0 == .authorization ? nil : headers[$0] }
        return tokens.isEmpty ? nil : Identity(name: "auth:\(Digest(of: Data(tokens.joined(separator: "\n").utf8)))")
    }

    /// Removes the authentication headers of earlier layers.
    mutating func dropAuthHeaders() {
        for name in authHeaders + [.authorization] { headers.add(nil, named: name) }
    }
}

/// The settings from which a `RequestExecutor` is built. The executor decides the order of the steps.
struct PipelineSettings: Sendable {
    /// The steps that cannot be stored with a job, so that a queued request must use those of its client.
    struct Steps: Sendable {
        var middleware: [any Middleware] = []
        var cookies: CookieJar?
        var cache: ResponseCache?
        var auth: (any Middleware)?
        var credential: Credential?
        var identity: Identity? { credential?.identity }
        var signsWebhooks: Bool { credential?.signsWebhooks ?? false }
        var answerRules: [AnswerRule] = []
        var transport: any Transport = CurlTransport()

        mutating func use(_ credential: Credential?, at origin: Origin?) {
            auth = credential?.step(defaultOrigin: origin)
            self.credential = credential
        }
    }

    var steps = Steps() {
        didSet { stepsToken = ChangeToken() }
    }
    /// Replaced whenever `steps` changes. Steps are not `Equatable`, so the queue compares these with `===`.
    private(set) var stepsToken: ChangeToken?
    var retry: RetryPolicy?
    var retriers: [any Retrier] = []
    var followsRedirects = true
    var bodyLimit = Limits.responseInMemory
    var clock: any TimeSource = SystemTime()

    final class ChangeToken: Sendable {}

    func makeExecutor(streaming: Bool = false) -> RequestExecutor {
        if !(clock is SystemTime) { passClockToSteps() }
        let policy = retry ?? (retriers.isEmpty ? nil : RetryPolicy(attempts: 3))
        let step = policy.map {
            RetryStep(policy: $0, retriers: retriers, bodyLimit: streaming ? nil : bodyLimit, clock: clock)
        }
        return makeExecutor(retry: step, redirects: followsRedirects ? .browsing : nil)
    }

    private func passClockToSteps() {
        steps.cache?.inherit(clock)
        for time in [steps.cookies?.time, steps.credential?.time] { (time as? InheritedClock)?.follow(clock) }
    }

    func makeExecutor(retry: RetryStep?, redirects: RedirectPolicy?) -> RequestExecutor {
        RequestExecutor(
            middleware: steps.middleware, retry: retry, redirects: redirects, decompression: Decompression(),
            cookies: steps.cookies, cache: steps.cache, auth: steps.auth, transport: steps.transport)
    }
}

/// Headers, query items or parameters, in order. A name may repeat within a layer (one block of parts), and replaces
/// all entries of that name from earlier layers.
struct LayeredList<Name: Equatable & Sendable, Value: Sendable>: Sendable {
    private(set) var entries: [(name: Name, value: Value)] = []
    /// How many of the first entries come from earlier layers.
    private var inherited = 0

    mutating func endLayer() { inherited = entries.count }

    mutating func add(_ value: Value?, named name: Name) {
        while let index = entries[..<inherited].firstIndex(where: { $0.name == name }) {
            entries.remove(at: index)
            inherited -= 1
        }
        if let value { entries.append((name, value)) }
    }
}
