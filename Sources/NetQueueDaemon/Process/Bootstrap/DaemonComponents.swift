import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueCurl
import NetQueueGateway
import NetQueueJobs
import NetQueuePostgres
import NetQueueSystem
import Synchronization

/// Creates and owns the long-lived parts of a running daemon: the queue, the cache, the credentials and the gateways.
/// `Daemon` starts, reloads and stops them through it, and the routes reach them through it.
final class DaemonComponents: Sendable {
    let paths: DaemonPaths
    let queue: JobQueue
    /// Nil if nothing that is stored needs one.
    let key: DaemonKey?
    let scratchFolder: ScratchFolder
    let credentials: CredentialStore
    let cache: ResponseCache
    let gateways: Gateways
    /// What the gateways and `/v1/fetch` need to relay a request.
    let relayDependencies: Relay.Dependencies
    /// Sends over libcurl, after any probe that the upstream has.
    let transport: ProbingTransport
    let networkManager: NetworkManager
    /// A thread for file access and other blocking calls, which must stay off the event loop.
    let disk: BlockingExecutor
    let startedAt = Date()
    let eventFeed: EventFeed
    let notifier: Notifier
    let deliveryMetrics: DeliveryMetrics
    let metricsServer = MetricsServer()
    /// Wakes the task that updates systemd's status line.
    let statusLineTimer: WakeupTimer

    private let stateLock: FileLock
    private let eventLog: EventHub.Subscription
    private let current: Mutex<Configuration>
    private let background = Mutex<[Task<Void, Never>]>([])

    init(_ configuration: Configuration, paths: DaemonPaths) async throws {
        self.paths = paths
        disk = try BlockingExecutor(name: "netqueue-disk")
        stateLock = try await disk.run { try StateFolder.lock(paths.stateFolder) }
        current = Mutex(configuration)
        let storage = configuration.storage
        let database = try storage.url.map(PostgresDatabase.init)
        let key = try await DaemonKey.open(storage, paths: paths, database: database)
        self.key = key
        // It is held until the queue is open, and so until this daemon has the lease by which others know of it.
        let startLock = try await disk.run {
            try key?.earlier.isEmpty == false ? database.map { try PostgresStartLock(.rotation, in: $0) } : nil
        }
        defer { withExtendedLifetime(startLock) {} }
        credentials = try await StoredCredentials(
            backend: storage.backend, stateFolder: paths.stateFolder, database: database
        ).open(with: key, startLock: startLock, settings: configuration.queue)
        let encryption = StoreEncryption(isOn: storage.encrypt, keys: key?.all ?? [])
        scratchFolder = ScratchFolder(path: paths.stateFolder, isSealed: storage.encrypt)
        try await disk.run {
            try StateFolder.convertQueueBeforeCache(
                storage, in: paths.stateFolder, database: database, encryption: encryption)
        }
        cache = await ResponseCache.open(configuration, in: paths.stateFolder, encryption: encryption, on: disk)
        let link = NetworkLink()
        networkManager = try NetworkManager(link)
        // No job may start before it is known whether the link is metered.
        await networkManager.refresh()
        var runtime = QueueRuntime()
        runtime.linkOwner = ProcessInfo.processInfo.hostName + " " + paths.stateFolder
        transport = ProbingTransport(CurlTransport(link: link))
        transport.update(configuration.queue)

        let events = EventHub()
        eventLog = events.observe(EventLog.write)
        deliveryMetrics = DeliveryMetrics(events, settings: configuration.queue)
        queue = try await JobQueue(
            store: {
                try StateFolder.openJobStore(storage, in: paths.stateFolder, database: database, encryption: encryption)
            },
            settings: configuration.queue, events: events, link: link, runtime: runtime,
            identify: { [credentials] name, origin in
                credentials[name].map { ($0.identity, $0.isDamaged || $0.origins.covers(origin)) }
            },
            signsWebhooks: { [credentials] in credentials[$0.name]?.kind == .webhookSecret },
            pipeline: Self.pipeline(credentials: credentials, cache: cache, transport: transport))

        relayDependencies = Relay.Dependencies(cache: cache, credentials: credentials, transport: transport)
        gateways = Gateways(relay: relayDependencies, queue: queue, scratchFolder: scratchFolder) {
            [queue] request, path, owners in
            try await JobRoutes(queue: queue, owners: owners).respond(to: APIRequest(request), path: path)
        }

        eventFeed = EventFeed(queue)
        notifier = Notifier(queue, settings: configuration.notify)
        statusLineTimer = WakeupTimer(queue.traits.clock)
        credentials.observe { [queue] event in
            guard case .changed(let identity) = event else { return }
            Task { await queue.identityChanged(identity.name) }
        }
        runInBackground(probeOnNetworkChanges)
        if let database { runInBackground { await self.followSharedCredentials(in: database) } }
        runInBackground(cache.open)
    }

    private static func pipeline(credentials: CredentialStore, cache: ResponseCache, transport: ProbingTransport)
        -> JobQueue.Pipeline
    {
        let make: JobQueue.Pipeline = { identity, redirects in
            RequestExecutor(
                redirects: redirects, decompression: Decompression(asksForCompression: false),
                cookies: identity == nil ? nil : credentials.cookieStep, cache: cache,
                auth: identity == nil ? nil : credentials.authStep, transport: transport)
        }
        // Most jobs have no identity and the default redirect policy, so that pipeline is built only once.
        let usual = RedirectPolicy.delivering(otherOrigins: [])
        let plain = make(nil, usual)
        return { identity, redirects in identity == nil && redirects == usual ? plain : make(identity, redirects) }
    }

    var configuration: Configuration { current.withLock { $0 } }

    var storageDescription: String {
        let traits = queue.traits
        return "the \(traits.backend) backend"
            + (traits.isTransient ? ", which keeps nothing" : traits.folder.map { " in \($0)" } ?? "")
            + (configuration.storage.encrypt && !traits.isTransient ? ", encrypted" : "")
    }

    /// Starts the notifier and the reports to systemd, once the socket API is listening.
    func startReporting() {
        runInBackground { await self.notifier.run(status: self.status) }
        runInBackground(runWatchdog)
        runInBackground(showStatusLine)
    }

    /// Runs `work` on the loop until the daemon stops.
    private func runInBackground(_ work: @escaping @Sendable () async -> Void) {
        let task = Task(operation: work)
        background.withLock { $0.append(task) }
    }

    /// Reads the configuration again. If it is bad, that is reported and the old settings stay.
    func reload() async {
        do {
            var new = try await disk.run { [paths] in try paths.loadConfiguration() }
            if new.storage != configuration.storage {
                Log.warning("a change of backend, url, lease, key_file or encrypt in [storage] takes a restart")
                new.storage = configuration.storage
            }
            try await metricsServer.listen(on: new.metricsAddress, page: metrics) { [new] in
                try await self.gateways.apply(new.gateways, upstreams: new.queue.upstreams)
            }
            current.withLock { [new] in $0 = new }
            Log.level = new.logLevel
            // Drop pooled connections, since certificate files may have been renewed under the same paths.
            CurlTransport.networkDidChange()
            transport.update(new.queue)
            credentials.routeTokenRequests(by: new.queue)
            await queue.update(new.queue)
            await cache.setMaxSize(ResponseCache.size(in: new))
            notifier.update(new.notify)
            deliveryMetrics.update(new.queue)
            statusLineTimer.fire()
            Log.info("reloaded the configuration")
        } catch {
            Log.error("\(error); the old settings stay")
        }
    }

    func stopIntake() {
        queue.stopIntake()
        eventFeed.close()
        for task in background.withLock({ $0 }) { task.cancel() }
    }

    func stop(grace: Duration) async throws {
        stopIntake()
        async let closed: Void = gateways.close(within: grace)
        try await queue.stop(grace: grace)
        await closed
        await metricsServer.close()
        await cache.saveLRUOrder()
    }

    /// Probes at once when an address or a route changes, or the machine wakes.
    private func probeOnNetworkChanges() async {
        do {
            for await change in try await NetworkChanges.stream() {
                Log.debug("probing after a change of \(change)")
                CurlTransport.networkDidChange()
                transport.update(queue.settings)
                await networkManager.refresh()
                await queue.probeNow()
            }
        } catch {
            Log.warning("\(error); outages will end by probing alone")
        }
    }
}
