import FoundationEssentials

/// What a client's parts, and then a request's, add up to.
struct Settings: Sendable {
    var base: RawURL?
    var version: String?
    var headers = Layered<Header.Name, Header>()
    var query = Layered<String, String>()
    var parameters = Layered<String, Parameters.Entry>()
    /// The headers that ``Auth`` parts have set.
    var authHeaders: [Header.Name] = []
    /// A credential waits for the end of its block, where the base URL that it is bound to is known.
    var unboundCredential: Credential?
    var body: Body?
    var transfer = TransferOptions()
    var cachePolicy = CachePolicy.standard
    var coding = Coding.standard
    var checks = Checks()
    var observers: [@Sendable (Trace) -> Void] = []
    var job = JobOptions()
    var usesClientLane = true
    /// Whether a queue is sending, and not the app.
    var isQueued = false

    var pipeline = Pipeline() {
        didSet { executor = nil }
    }
    /// The pipeline, ready to run. A client builds it once, and most requests leave it as it is.
    var executor: RequestExecutor?

    /// Ends a block of parts. Those that follow win over it.
    mutating func endLayer() {
        if let credential = unboundCredential.take() { pipeline.route.use(credential, at: base?.origin) }
        headers.endLayer()
        query.endLayer()
        parameters.endLayer()
    }
}
