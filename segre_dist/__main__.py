from segre_dist.cli import main

main()
