// Makes, uses, cancels and drops 1,000 clients, and counts descriptors and threads twice. test_library.py drives it.
import FoundationEssentials
import NetQueue

let (server, authority) = (CommandLine.arguments[1], CommandLine.arguments[2])

for round in 1...1000 {
    let client = try Client(server) {
        Transfer { [authority] in $0.caFile = authority }
        ResponseCache()
        CookieJar()
    }
    try await client.send(Request<Void>(.get, "ok"))
    let hanging = Task { try await client.send(Request<Void>(.get, "hang")) }
    // The pause varies, so that the request is cancelled at each of its stages.
    try await Task.sleep(for: .microseconds(round % 20 * 200))
    hanging.cancel()
    _ = await hanging.result
    if round == 100 || round == 1000 {
        let counts = try ["fd", "task"].map { try FileManager.default.contentsOfDirectory(atPath: "/proc/self/" + $0) }
        print(counts[0].count, counts[1].count)
    }
}
