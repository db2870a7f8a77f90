import Glibc
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem

/// The entry point of `netqueued`: it starts the components, serves until a signal says to reload or stop, and exits.
package enum Daemon {
    /// How long running attempts get to end after SIGTERM.
    private static let grace = Duration.seconds(10)

    package static func main() -> Never {
        do {
            let flags = try DaemonFlags(CommandLine.arguments.dropFirst())
            switch flags.action {
            case .showHelp: print(DaemonFlags.help)
            case .showVersion: print(DaemonFlags.version)
            case .checkConfiguration:
                let file = try DaemonPaths(flags).loadConfiguration().file
                print(file.map { "\($0.printable) is valid" } ?? "there is no configuration file; the defaults apply")
            case .run:
                try start(flags)
            }
            exit(0)
        } catch {
            fail(error, status: 2)
        }
    }

    private static func start(_ flags: DaemonFlags) throws -> Never {
        let loop = try EventLoop.shared()
        let signals = try DaemonSignal.stream(on: loop)
        let paths = try DaemonPaths(flags)
        let configuration = try paths.loadConfiguration()
        Log.level = configuration.logLevel
        raiseDescriptorLimit()
        Systemd.keepAliveDuringLongWork()
        SQLiteConnection.disableMemoryStatistics()
        try EventLoop.becomeGlobalExecutor()
        Task {
            do {
                try await serve(configuration, paths: paths, signals: signals)
                Log.flush()
                exit(0)
            } catch {
                fail(error, status: 1)
            }
        }
        // The event loop has its own thread, so the main thread only runs signal handlers from here on.
        while true { pause() }
    }

    private static func serve(_ configuration: Configuration, paths: DaemonPaths, signals: AsyncStream<DaemonSignal>)
        async throws
    {
        let components = try await DaemonComponents(configuration, paths: paths)
        let server: HTTPServer
        do {
            let listener = try paths.openListener()
            let socketPath = if case .unix(let path) = listener.address { path } else { paths.socket }
            let router = Router(components: components, socketPath: socketPath)
            try await components.gateways.apply(configuration.gateways, upstreams: configuration.queue.upstreams)
            try await components.metricsServer.listen(on: configuration.metricsAddress, page: components.metrics)
            server = try await HTTPServer.start(on: listener, limits: Router.limits, handler: router.reply)
        } catch {
            try await components.stop(grace: .zero)
            throw error
        }
        Log.info("netqueued \(netqueueVersion) is ready on \(server.address), with \(components.storageDescription)")
        Systemd.ready()
        components.startReporting()

        for await signal in signals {
            guard signal == .reload else { break }
            Systemd.reloading()
            await components.reload()
            Systemd.ready()
        }

        Log.info("stopping")
        let drainTime = components.configuration.drainOnStop
        Systemd.stopping(within: drainTime + grace * 3)
        if drainTime > .zero { await drain(components.queue, for: drainTime, signals: signals) }
        await server.stopAccepting()
        components.stopIntake()
        async let closed: Void = server.close(within: .seconds(2))
        try await components.stop(grace: grace)
        await closed
        Log.info("stopped")
    }

    /// Goes on serving and delivering until nothing is unfinished, the time is up, or another signal says to stop.
    private static func drain(_ queue: JobQueue, for time: Duration, signals: AsyncStream<DaemonSignal>) async {
        await withTaskGroup { group in
            group.addTask { _ = await signals.first { $0 == .stop } }
            group.addTask {
                do {
                    let outcome = try await queue.drain(JobFilter(), timeout: time, givesUpOffline: false).outcome
                    guard outcome != .finished else { return }
                    let left = try await queue.unfinishedCount().counting("job")
                    Log.warning("drain_on_stop is over, with \(left) left for the next start")
                } catch {
                    if !Task.isCancelled { Log.warning("cannot drain: \(error)") }
                }
            }
            await group.next()
            group.cancelAll()
        }
    }

    /// Raises the limit on open files to its hard limit, since client connections alone can use up the usual 1,024.
    private static func raiseDescriptorLimit() {
        let resource = __rlimit_resource_t(RLIMIT_NOFILE.rawValue)
        var limit = rlimit()
        getrlimit(resource, &limit)
        limit.rlim_cur = limit.rlim_max
        setrlimit(resource, &limit)
    }

    private static func fail(_ error: any Error, status: Int32) -> Never {
        Log.error("\(error)")
        Log.flush()
        exit(status)
    }
}
