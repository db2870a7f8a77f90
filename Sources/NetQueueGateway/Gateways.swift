import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem
import NetQueueWire
import Synchronization

/// Runs the configured gateways, each on its own ``HTTPServer``. The daemon has one, and updates it at each reload.
package actor Gateways {
    /// The socket API's routes under `/v1/jobs`. `path` holds the decoded segments that follow `jobs`, and
    /// `owners` limits a list as ``JobFilter/owners`` does.
    package typealias JobRouteHandler =
        @Sendable (_ request: ServerRequest, _ path: [String], _ owners: [String?]?) async throws -> RawResponse

    /// The daemon's services that all gateways share.
    struct Dependencies: Sendable {
        let relay: Relay.Dependencies
        let queue: JobQueue
        /// Where request bodies are copied while they are sent.
        let scratchFolder: ScratchFolder
        let jobRoutes: JobRouteHandler
    }

    /// Holds a server's current gateway, so that a reload can replace it without closing any connection.
    private final class GatewaySlot: Sendable {
        private let gateway: Mutex<Gateway>

        init(_ gateway: Gateway) { self.gateway = Mutex(gateway) }

        var current: Gateway { gateway.withLock { $0 } }

        func replace(with newer: Gateway) { gateway.withLock { $0 = newer } }
    }

    /// How long requests in progress get to finish when their gateway is removed from the configuration.
    private static let grace = Duration.seconds(10)

    private let dependencies: Dependencies
    private var running: [ListenAddress: (server: HTTPServer, slot: GatewaySlot)] = [:]

    package init(
        relay: Relay.Dependencies, queue: JobQueue, scratchFolder: ScratchFolder, jobRoutes: @escaping JobRouteHandler
    ) {
        dependencies = Dependencies(relay: relay, queue: queue, scratchFolder: scratchFolder, jobRoutes: jobRoutes)
    }

    /// Starts, replaces and stops gateways. Both arguments are keyed by upstream name. If an address cannot be bound it
    /// throws, and nothing has changed.
    package func apply(_ settings: [String: GatewaySettings], upstreams: [String: Upstream]) async throws {
        let origins = Set(upstreams.values.map(\.url.origin))
        var wanted: [ListenAddress: Gateway] = [:]
        for (name, settings) in settings {
            guard let address = settings.listen, let upstream = upstreams[name] else { continue }
            let silence =
                running[address]?.slot.current.silence ?? SilenceDetector(upstream, dependencies: dependencies)
            let callers = try await CallerResolver(
                upstream: upstream, settings: settings, origins: origins, dependencies: dependencies)
            wanted[address] = Gateway(
                upstream: upstream, settings: settings, address: address, callers: callers, silence: silence,
                dependencies: dependencies)
        }

        // Bind every new address before anything changes, since this is the step that can fail.
        var listeners: [ListenAddress: ListeningSocket] = [:]
        for (address, gateway) in wanted where running[address] == nil {
            do {
                listeners[address] = try ListeningSocket(address)
            } catch {
                throw InputError("upstream.\(gateway.upstream.name).listen: \(error)")
            }
        }

        for (address, gateway) in wanted {
            gateway.silence.update(gateway.upstream)
            let previous = running[address]?.slot.current
            previous?.prefetcher?.stop()
            gateway.prefetcher?.start(
                after: previous?.upstream.url == gateway.upstream.url ? previous?.prefetcher : nil)
            running[address]?.slot.replace(with: gateway)
            guard let listener = listeners[address] else { continue }
            let slot = GatewaySlot(gateway)
            let server = try await HTTPServer.start(on: listener) { slot.current.reply(to: $0, through: $1) }
            running[address] = (server, slot)
            Log.info("the gateway for \(gateway.upstream.name) listens on \(address)")
        }
        for (address, (server, slot)) in running where wanted[address] == nil {
            running[address] = nil
            slot.current.stop()
            await server.stopAccepting()
            Task { await server.close(within: Self.grace) }
        }
    }

    /// The number of writes to `path` that an upstream's gateway has queued.
    package func pendingCount(at path: String, of upstream: Upstream?) async -> Int {
        let gateway = running.values.map(\.slot.current).first { $0.upstream.name == upstream?.name }
        return await gateway?.queue.pendingCount(at: path) ?? 0
    }

    /// The upstreams that accept requests and answer none, longest silent first.
    package var silentUpstreams: [(upstream: Upstream, since: QueueTime)] {
        running.values.map(\.slot.current)
            .compactMap { gateway in gateway.silence.silentSince.map { (gateway.upstream, $0) } }
            .sorted { $0.since < $1.since }
    }

    /// What each upstream that has `prefetch` holds ready.
    package var prefetchStatus: [StatusView.Prefetch] {
        running.values.compactMap(\.slot.current.prefetcher?.status).sorted { $0.upstream < $1.upstream }
    }

    /// Closes every listening socket, and waits up to `grace` for the requests in progress.
    package func close(within grace: Duration) async {
        for entry in running.values { entry.slot.current.stop() }
        let servers = exchange(&running, with: [:]).values.map(\.server)
        await withDiscardingTaskGroup { group in
            for server in servers { group.addTask { await server.close(within: grace) } }
        }
    }
}
