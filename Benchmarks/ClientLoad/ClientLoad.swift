import Foundation
import FoundationNetworking
import NetQueue

/// A closed loop of GETs through `Client` or URLSession. It prints its figures as loadgen does.
@main
enum ClientLoad {
    typealias Fetch = @Sendable () async throws -> Data

    struct Failure: Error, CustomStringConvertible {
        let description: String
    }

    static let bodySize = 1024

    static func main() async {
        do {
            let words = CommandLine.arguments
            guard words.count == 5, let inFlight = Int(words[3]), let each = Int(words[4]), inFlight > 0, each > 0
            else { throw Failure(description: "usage: ClientLoad client|urlsession BASE_URL IN_FLIGHT REQUESTS_EACH") }
            let fetch = try fetcher(named: words[1], base: words[2], inFlight: inFlight)
            // Opens the connections, so that neither side's setting up is timed.
            _ = try await latencies(of: fetch, inFlight: inFlight, each: 1)
            let start = ContinuousClock.now
            var times = try await latencies(of: fetch, inFlight: inFlight, each: each)
            let rate = Double(times.count) / ((ContinuousClock.now - start) / .seconds(1))
            times.sort()
            let (p50, p99) = (times[times.count / 2], times[times.count * 99 / 100])
            print(#"{"per_second": \#(rate), "p50_ms": \#(p50), "p99_ms": \#(p99)}"#)
        } catch {
            FileHandle.standardError.write(Data("ClientLoad: \(error)\n".utf8))
            exit(1)
        }
    }

    static func fetcher(named name: String, base: String, inFlight: Int) throws -> Fetch {
        switch name {
        case "client":
            let client = try Client(base)
            return { try await client.send(Request<Data>(.get, "plain")) }
        case "urlsession":
            guard let url = URL(string: base + "/plain") else { throw Failure(description: "\(base) is not a URL") }
            // A default Client has no cache or cookies, so URLSession is spared them, and its limit of 6 connections.
            let configuration = URLSessionConfiguration.default
            configuration.urlCache = nil
            configuration.httpCookieStorage = nil
            configuration.httpMaximumConnectionsPerHost = inFlight
            let session = URLSession(configuration: configuration)
            return { try await session.data(from: url).0 }
        default:
            throw Failure(description: "\(name) is neither client nor urlsession")
        }
    }

    /// The milliseconds that each request took.
    static func latencies(of fetch: @escaping Fetch, inFlight: Int, each: Int) async throws -> [Double] {
        try await withThrowingTaskGroup(of: [Double].self) { group in
            for _ in 0..<inFlight {
                group.addTask {
                    var times: [Double] = []
                    for _ in 0..<each {
                        let start = ContinuousClock.now
                        let size = try await fetch().count
                        guard size == bodySize else { throw Failure(description: "a body had \(size) bytes") }
                        times.append((ContinuousClock.now - start) / .milliseconds(1))
                    }
                    return times
                }
            }
            return try await group.reduce(into: []) { $0 += $1 }
        }
    }
}
