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

/// Named values in order. Within one block a name may repeat; a nearer block replaces what it inherited.
struct Layered<Name: Equatable & Sendable, Value: Sendable>: Sendable {
    private(set) var entries: [(name: Name, value: Value)] = []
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
