extension RequestQueue {
    /// How an embedded queue delivers its jobs. A daemon takes the same settings from its configuration file.
    ///
    ///     var settings = RequestQueue.Settings()
    ///     settings.concurrency = 2
    ///     let queue = try await RequestQueue.embedded(path: "queue", clients: [client], settings: settings)
    public struct Settings: Sendable {
        /// How many attempts may be under way at once, for each server.
        public var concurrency = DeliverySettings().concurrency
        /// The bytes of unfinished jobs that one server may have. Nil is no limit.
        public var maxBacklog: Int?
        /// What happens to a new job that would take a server over ``maxBacklog``.
        public var whenFull = WhenFull.refuse
        /// Which of a server's jobs of one priority goes first. It never reorders a lane.
        public var order = Order.oldestFirst
        /// The settings for parts of a server. For each job, the route with the longest URL above it applies.
        public var routes: [Route] = []

        /// Makes the default settings.
        public init() {}
    }

    /// What an embedded queue does when a server's backlog is full.
    public struct WhenFull: Equatable, Sendable {
        fileprivate let value: NetQueueJobs.WhenFull

        /// The new job is refused.
        public static let refuse = WhenFull(value: .refuse)
        /// The oldest waiting jobs of the lowest priority are cancelled as ``JobStatus/Reason/dropped``. A job that is
        /// running, held or strict, or that another follows, never is.
        public static let dropOldest = WhenFull(value: .dropOldest)
    }

    /// The order in which an embedded queue sends jobs that do not share a lane; see ``QueueOptions/parallel``.
    public struct Order: Equatable, Sendable {
        fileprivate let value: ClaimOrder

        /// The order in which they became due.
        public static let oldestFirst = Order(value: .oldestFirst)
        /// The newest first, so that fresh data leads after an outage.
        public static let newestFirst = Order(value: .newestFirst)
    }

    /// The settings for the jobs whose URLs lie under one URL, which is compared by whole segments.
    public struct Route: Sendable {
        /// A server and the start of a path, as in `https://metrics.example/write`. `*` stands for any one segment.
        public var url: String
        /// How its jobs are joined into one request. Nil sends each on its own.
        public var batch: Batch?
        /// Whether bodies are sent with gzip, where that makes them smaller and the server takes it.
        public var compresses: Bool

        /// Makes a route.
        public init(_ url: String, batch: Batch? = nil, compresses: Bool = false) {
            self.url = url
            self.batch = batch
            self.compresses = compresses
        }
    }
}

extension QueueSettings {
    /// Checks an app's settings. Each server that has routes becomes an upstream, which is named after its origin.
    init(_ settings: RequestQueue.Settings) throws {
        self.init()
        delivery = try DeliverySettings(settings)
        for given in settings.routes {
            let url = try RawURL(given.url)
            let route = try Route(given, path: PathPrefix(validating: url.target))
            let name = url.origin.description
            var upstream =
                upstreams[name]
                ?? Upstream(name: name, url: RawURL(origin: url.origin, target: "/"), delivery: delivery)
            guard !upstream.routes.contains(where: { $0.path == route.path }) else {
                throw InputError("two routes have the URL \(name)\(route.path); put all of its settings in one")
            }
            upstream.routes.append(route)
            upstreams[name] = upstream
        }
    }
}

extension DeliverySettings {
    fileprivate init(_ settings: RequestQueue.Settings) throws {
        self.init()
        guard (1...65536).contains(settings.concurrency) else {
            throw InputError("concurrency must be from 1 to 65536")
        }
        guard settings.maxBacklog ?? 1 > 0 else { throw InputError("maxBacklog must be more than zero") }
        concurrency = settings.concurrency
        maxBacklog = settings.maxBacklog
        whenFull = settings.whenFull.value
        order = settings.order.value
    }
}

extension Route {
    fileprivate init(_ route: RequestQueue.Route, path: PathPrefix) throws {
        self.init(path: path)
        batch = try route.batch?.validated()
        compression = route.compresses ? .gzip : nil
    }
}
