import FoundationEssentials
import Testing

/// Runs each fuzz target on seeded mutations of its examples. An input that once broke one belongs among those.
@Suite struct PropertyTests {
    @Test(arguments: FuzzTarget.all) func propertiesHold(for target: FuzzTarget) throws {
        let examples = try target.examples()
        var mutator = Mutator(examples: examples)
        let inputs = examples + (0..<1000).map { _ in mutator.mutant() }
        var accepted = 0
        for input in inputs {
            do {
                if try target.check(input) { accepted += 1 }
            } catch {
                Issue.record("\(error), for the input whose base64 is \(input.base64EncodedString())")
                return
            }
        }
        // Mutations that were all refused, or all harmless, would prove little.
        #expect((30..<inputs.count - 30).contains(accepted))
    }
}

private struct Mutator {
    private static let awkward = ["9223372036854775807", "\u{301}", "\r\n", "\0", "\"", "\\", "-", "%", "0", "9", ";"]

    let examples: [Data]
    var state: UInt64 = 1

    mutating func mutant() -> Data {
        var bytes = [UInt8](examples[number(below: examples.count)])
        for _ in 0...number(below: 3) {
            let start = number(below: bytes.count + 1)
            let span = start..<min(bytes.count, start + number(below: 9))
            let other = examples[number(below: examples.count)]
            switch number(below: 5) {
            case 0: bytes.removeSubrange(span)
            case 1: bytes.insert(contentsOf: Array(bytes[span]), at: start)
            case 2: bytes.replaceSubrange(span, with: other.dropFirst(number(below: other.count)).prefix(12))
            case 3: bytes.insert(contentsOf: Self.awkward[number(below: Self.awkward.count)].utf8, at: start)
            default: if start < bytes.count { bytes[start] ^= 1 << number(below: 8) }
            }
        }
        return Data(bytes)
    }

    /// A linear congruential generator, so that every run sees the same inputs.
    private mutating func number(below limit: Int) -> Int {
        state = state &* 6_364_136_223_846_793_005 &+ 1_442_695_040_888_963_407
        return Int(state >> 33) % limit
    }
}
