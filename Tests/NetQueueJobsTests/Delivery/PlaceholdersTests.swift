import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueTesting
import Synchronization
import TestSupport
import Testing

@Suite struct PlaceholdersTests {
    private final class Counter: Sendable {
        let value = Mutex(0)
    }

    let values: Placeholders

    init() throws {
        let response = #"{"id":9007199254740993,"s":"a/b \"c\"&d","up":"..","none":null,"o":{"a/b":[1,true]}}"#
        values = try Placeholders(response: Array(response.utf8))
    }

    @Test(arguments: [
        ("/x/{{after/id}}", "/x/9007199254740993"), ("/%7B%7Bafter/o/a~1b/1%7d%7d", "/true"),
        ("/{{after/s}}?q={{after/s}}", "/a%2Fb%20%22c%22%26d?q=a%2Fb%20%22c%22%26d"),
        ("/{{afterwards}}/{{after/id", "/{{afterwards}}/{{after/id"),
    ])
    func inATarget(template: String, filled: String) throws { #expect(try values.fill(target: template) == filled) }

    @Test(arguments: [
        (#"{"a": {{after/id}}, "b":"{{after\/id}}"}"#, #"{"a": 9007199254740993, "b":"9007199254740993"}"#),
        (#"["\"{{after/s}}", {{after/s}}]"#, #"["\"a/b \"c\"&d", "a/b \"c\"&d"]"#), ("[{{after/none}}]", "[null]"),
    ])
    func inJSON(template: String, filled: String) throws {
        #expect(String(decoding: try values.fill(json: Data(template.utf8)), as: UTF8.self) == filled)
    }

    @Test(arguments: ["/{{after/missing}}", "/a/{{after/up}}", "/a/{{after/none}}"])
    func aValueThatWouldChangeTheResourceIsRefused(template: String) {
        #expect(throws: InputError.self) { try values.fill(target: template) }
    }

    @Test func aResponseIsLoadedOnceForAllItsDependentsAndDroppedWhenIdle() async throws {
        let clock = ManualClock()
        let cache = ParentResponseCache(time: clock)
        let response = Data("[\((0..<2000).map(String.init).joined(separator: ","))]".utf8)
        let loads = Counter()
        @Sendable func fill(_ number: Int) async throws -> String {
            try await cache.placeholders(from: StoredBody(inline: response)) {
                loads.value.withLock { $0 += 1 }
                return RawBody(response)
            }.fill(target: "/{{after/\(number)}}")
        }
        let numbers = stride(from: 0, to: 2000, by: 50)
        try await withThrowingDiscardingTaskGroup { group in
            for number in numbers {
                group.addTask { @Sendable in
                    let filled = try await fill(number)
                    #expect(filled == "/\(number)")
                }
            }
        }
        #expect(loads.value.withLock { $0 } == 1)

        try await eventually {
            clock.advance(by: .seconds(5))
            for _ in 0..<100 { await Task.yield() }
            return try await fill(0) == "/0" && loads.value.withLock { $0 } == 2
        }
    }
}
