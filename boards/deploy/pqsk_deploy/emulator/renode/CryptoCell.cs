// The CryptoCell 310's hash engine, modelled from Nordic's description of its registers and from
// what other drivers say of it. It has not been compared with a chip. It is in C# because one
// registration makes millions of accesses to it.
using System;
using System.Buffers.Binary;
using System.Collections.Generic;
using System.Linq;
using Antmicro.Renode.Core;
using Antmicro.Renode.Peripherals.Bus;

namespace Antmicro.Renode.Peripherals.Miscellaneous
{
    public class CryptoCell : IDoubleWordPeripheral, IKnownSize
    {
        // As `CryptoCell` in chip.py.
        public enum Health { Working, Absent, Hangs, Wrong }

        public CryptoCell(IMachine machine) { bus = machine.SystemBus; }

        public long Size => 0x2000;
        public Health State { get; set; }
        public ulong Blocks { get; private set; }
        public event Action Compressed;

        public void Reset()
        {
            registers.Clear();
            Array.Clear(hash, 0, 8);
            Blocks = 0;
        }

        public uint ReadDoubleWord(long offset)
        {
            if(!IsOn) return 0;
            if(offset >= HashH && offset < HashH + 32) return hash[(offset - HashH) / 4];
            return offset == Signature ? 0x20E00000 : Get(offset);
        }

        public void WriteDoubleWord(long offset, uint value)
        {
            if(!IsOn && offset != Enable) return;
            if(offset >= HashH && offset < HashH + 32)
            {
                // Writing H0 loads the state, so words that come after it are missed.
                staged[(offset - HashH) / 4] = value;
                if(offset == HashH && Get(HashClock) == 1) staged.CopyTo(hash, 0);
            }
            else if(offset == InterruptClear) registers[Interrupts] = Get(Interrupts) & ~value;
            else if(offset == SourceSize) Transfer(value);
            else registers[offset] = value;
        }

        private bool IsOn => State != Health.Absent && Get(Enable) == 1;

        private uint Get(long offset) => registers.GetValueOrDefault(offset);

        // A transfer that is set up wrongly never ends. The DMA reaches only RAM.
        private void Transfer(uint size)
        {
            var isSetUp = Get(HashClock) == 1 && Get(DmaClock) == 1 && Get(Flow) == 7
                && Get(HashControl) == 2 && Get(AutoPadding) == 0;
            if(!isSetUp || size != 64 || Get(Source) >> 18 != 0x20000000 >> 18 || State == Health.Hangs) return;
            Compress(bus.ReadBytes(Get(Source), 64));
            if(State == Health.Wrong) hash[1] ^= 1;
            registers[Interrupts] = Get(Interrupts) | MemoryRead;
            Blocks++;
            Compressed?.Invoke();
        }

        // FIPS 180-4, section 6.2.2. .NET's own SHA-256 cannot start from a given state.
        private void Compress(byte[] block)
        {
            static uint R(uint x, int n) => x >> n | x << 32 - n;
            Span<uint> w = stackalloc uint[64];
            var (a, b, c, d, e, f, g, h) = (hash[0], hash[1], hash[2], hash[3], hash[4], hash[5], hash[6], hash[7]);
            for(var t = 0; t < 64; t++)
            {
                w[t] = t < 16 ? BinaryPrimitives.ReadUInt32BigEndian(block.AsSpan(4 * t))
                    : (R(w[t - 2], 17) ^ R(w[t - 2], 19) ^ w[t - 2] >> 10) + w[t - 7]
                    + (R(w[t - 15], 7) ^ R(w[t - 15], 18) ^ w[t - 15] >> 3) + w[t - 16];
                var t1 = h + (R(e, 6) ^ R(e, 11) ^ R(e, 25)) + (e & f ^ ~e & g) + K[t] + w[t];
                var t2 = (R(a, 2) ^ R(a, 13) ^ R(a, 22)) + (a & b ^ a & c ^ b & c);
                (a, b, c, d, e, f, g, h) = (t1 + t2, a, b, c, d + t1, e, f, g);
            }
            var sums = new[] { a, b, c, d, e, f, g, h };
            for(var i = 0; i < 8; i++) hash[i] += sums[i];
        }

        // The fractions of the cube roots of the first 64 primes.
        private static readonly uint[] K = Enumerable.Range(2, 310)
            .Where(n => Enumerable.Range(2, n - 2).All(divisor => n % divisor != 0))
            .Select(prime => (uint)(Math.Cbrt(prime) % 1 * 4294967296)).ToArray();

        private const long Enable = 0x500, HashH = 0x1640, AutoPadding = 0x1684, HashControl = 0x17C0,
            HashClock = 0x1818, DmaClock = 0x1820, Flow = 0x1900, Interrupts = 0x1A00,
            InterruptClear = 0x1A08, Signature = 0x1A24, Source = 0x1C28, SourceSize = 0x1C2C;
        private const uint MemoryRead = 1 << 6;

        private readonly IBusController bus;
        private readonly Dictionary<long, uint> registers = new Dictionary<long, uint>();
        private readonly uint[] hash = new uint[8], staged = new uint[8];
    }
}
