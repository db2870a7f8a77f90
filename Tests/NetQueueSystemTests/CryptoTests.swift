import FoundationEssentials
import NetQueueSystem
import Testing

@Suite struct CryptoTests {
    @Test func digestIsBLAKE2b128() {
        #expect(Digest(of: Data("abc".utf8)).description == "cf4ab791c62b8d2b2109c90275287816")
        #expect(Digest(of: Data("abc".utf8), key: Data("key".utf8)).description == "2cf02ae16ac225ee731f9d359d8a1c38")
    }

    @Test func hexHasTwoLowerCaseDigitsForEachByte() {
        #expect([Data(), Data([0, 0x9A, 0xFF])].map(\.hex) == ["", "009aff"])
    }

    @Test func piecesHashLikeTheWhole() {
        let whole = SecureRandom.bytes(1000)
        let builder = Digest.Builder()
        for piece in [whole.prefix(129), Data(), whole.dropFirst(129)] { builder.add(piece) }
        #expect(builder.finish() == Digest(of: whole))
    }

    @Test func everyByteOfALongKeyCounts() {
        #expect(Digest(of: Data(), key: Data(count: 100) + [1]) != Digest(of: Data(), key: Data(count: 100) + [2]))
    }

    @Test func randomNumbersDoNotRepeatAcrossRefills() {
        #expect(Set((0..<1000).map { _ in SecureRandom().next() }).count == 1000)
    }
}
